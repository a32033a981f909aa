"""Reads and writes files, converting their coordinate systems and units to and from RAS millimetres."""
