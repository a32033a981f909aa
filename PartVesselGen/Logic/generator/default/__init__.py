"""The default recipe: the same three stages, sampled at every node and assembled without collisions."""
