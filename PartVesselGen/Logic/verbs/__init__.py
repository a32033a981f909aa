"""One file for each verb of the API: they join the jobs to files."""
