"""Converts data to and from Slicer's MRML nodes. This is the only package in Logic that imports `slicer`."""
