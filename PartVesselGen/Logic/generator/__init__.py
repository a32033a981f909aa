"""The generative model of Chen et al.: its three stages, training and model files. Does not need VTK."""
