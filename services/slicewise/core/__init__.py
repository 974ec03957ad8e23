"""Types and functions that every other subpackage uses."""

from slicewise.core.errors import format_suggestion
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress, scale_progress
from slicewise.core.unbalanced_options import UnbalancedMethod

__all__ = ["Measures", "Progress", "UnbalancedMethod", "format_suggestion", "scale_progress"]
