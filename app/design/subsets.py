"""These names have moved."""

from .frame import Subset as Subset
from .frame import has_values as has_values
from .frame import rows_where as rows_where
from .frame import subset as subset
from .grouping import rows_of_groups as rows_of_groups
