"""Measurements of vessels: branch and tree morphometry, lumen profiles and stenosis grading."""
