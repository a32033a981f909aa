"""The data model (cases, trees, branches, volumes and meshes) and the basic geometry that works on it."""
