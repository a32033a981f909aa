"""Errors, progress and child processes: what every job needs and no vessel cares about."""
