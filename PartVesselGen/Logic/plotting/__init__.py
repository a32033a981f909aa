"""Figures, renderings and HTML reports."""
