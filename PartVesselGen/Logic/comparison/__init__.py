"""Compares one patient's vessels with a reference cohort and with generated cases."""
