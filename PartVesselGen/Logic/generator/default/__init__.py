"""The default recipe: the paper's three stages, with a latent at every node and collision-free assembly.

`recipe.py` runs the stages. Unless a name ends in `_mm`, lengths are in normalised units (`_UNITS`), of which the
cohort's RMS branch length has 30. Model files store tensors by attribute name, so the submodules, parameters and
buffers in this package must keep their names.
"""
