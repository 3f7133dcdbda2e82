"""Results as pictures. Each is a function that draws on a `Chart`, which `render` saves.

The pictures are in `lines`, `residuals` and `terms`.
"""
