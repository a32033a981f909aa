"""Scans that are simulated from generated vessels, with their labels. Nothing here needs torch."""
