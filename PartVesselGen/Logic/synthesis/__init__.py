"""Simulated scans of generated vessels, with their labels."""
