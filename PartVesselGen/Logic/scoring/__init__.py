"""Segmentation metrics that compare a predicted mask with a reference mask."""
