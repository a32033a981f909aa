"""The three stages, their training and model files. Imports without VTK."""
