"""Renders generated vessels as synthetic scans with labels, for training segmentation models."""
