"""Turns centerline trees into surface meshes, CFD models, printable phantoms and label volumes."""
