"""Trains nnU-Net models and uses them to segment vessels in scans."""
