"""Reading and writing files. Frames and units change here and nowhere else."""
