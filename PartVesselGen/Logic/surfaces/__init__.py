"""From a case to a mesh, a label volume or a picture."""
