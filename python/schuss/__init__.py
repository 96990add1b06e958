"""Gradient-descent optimizers for CPUs, on NumPy arrays. `schuss.torch` has those for PyTorch."""

from ._core import *  # noqa: F403
from ._core import version

__version__ = version()
