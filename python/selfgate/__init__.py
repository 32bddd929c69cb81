"""Fast, accurate activation functions on NumPy and DLPack arrays."""

# The compiled module defines one function for each activation in its own list.
from selfgate._core import *  # noqa: F403
from selfgate._core import version

__version__ = version
