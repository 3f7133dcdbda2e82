"""These names have moved."""

from .transforms import learners as learners
from .transforms import transform_of as transform_of
