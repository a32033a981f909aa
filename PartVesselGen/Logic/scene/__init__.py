"""MRML nodes in and out; the only part of Logic that imports slicer."""
