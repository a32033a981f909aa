"""Coronary anatomy: finding the ostia, naming the arteries, and simulating coronary trees."""
