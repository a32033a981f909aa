"""The default recipe: the paper's three stages, with a latent at every node and collision-free assembly."""
