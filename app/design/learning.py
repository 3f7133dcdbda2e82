"""These names have moved."""

from .design import learn as learn
from .design import learn_transforms as learn_transforms
