"""One patient against a cohort."""
