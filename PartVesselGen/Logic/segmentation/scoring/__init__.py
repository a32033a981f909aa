"""Scores of a segmentation against a reference, block by block. Needs neither torch nor nnU-Net."""
