"""Generates cases whose measures lie in the ranges that a user gives."""
