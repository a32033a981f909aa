"""How real a generated cohort is."""
