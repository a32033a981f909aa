"""Extracts centerline trees with radii from segmentation masks and surface meshes."""
