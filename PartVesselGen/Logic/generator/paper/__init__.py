"""The recipe of Chen et al., as published: the baseline that other recipes must beat."""
