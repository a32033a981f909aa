"""One command object for each job. Its fields are its options."""
