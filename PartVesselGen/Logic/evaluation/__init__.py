"""Metrics of how realistic a generated cohort is, compared with a real one."""
