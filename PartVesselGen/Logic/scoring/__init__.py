"""Scores of a segmentation against reference labels."""
