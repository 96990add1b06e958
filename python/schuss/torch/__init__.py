"""Optimizers that stand in for those of `torch.optim`, on the CPU."""

from ._optimizer import NonFiniteGradientWarning as NonFiniteGradientWarning
from ._optimizer import Optimizer as Optimizer
from ._own_rules import *  # noqa: F403
from ._torch_rules import *  # noqa: F403
