"""These names have moved."""

from .reading import MatrixDesign as MatrixDesign
from .reading import matrix_design as matrix_design
from .reading import matrix_names as matrix_names
