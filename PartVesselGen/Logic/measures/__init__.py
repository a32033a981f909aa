"""Morphometry and stenosis."""
