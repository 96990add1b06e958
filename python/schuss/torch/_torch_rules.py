"""The rules of torch.optim, with its arguments, defaults and state."""

from typing import Any, Unpack

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._core import Error, Rule
from ._binding import Group, conform
from ._optimizer import Extras, Optimizer

__all__ = [
    "ASGD",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
]


def _defaults(arguments: dict[str, Any]) -> Group:
    """From a constructor's locals()."""
    others = ("self", "params", "extras", "__class__")
    return {name: value for name, value in arguments.items() if name not in others}


class SGD(Optimizer):
    _rule_name = "SGD"
    _counts_steps = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        **extras: Unpack[Extras],
    ) -> None:
        if nesterov and momentum <= 0:
            raise Error(f"momentum is {momentum}; with nesterov it must be above 0")
        super().__init__(params, _defaults(locals()), **extras)

    def _rule(self, group: Group) -> Rule:
        options = self._options(group)
        if options.pop("nesterov"):
            if options.pop("dampening") != 0:
                raise Error("dampening is not 0; with nesterov it must be")
            return Rule.make("Nesterov", options)
        if options["momentum"] != 0:
            return Rule.make("Momentum", options)
        del options["momentum"], options["dampening"]
        return Rule.make("SGD", options)


class ASGD(Optimizer):
    _rule_name = "ASGD"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)

    def state_dict(self) -> dict[str, Any]:
        # PyTorch stores the next step's weight in the average. schuss has it from the step count.
        for group in self.param_groups:
            for state in filter(None, map(self.state.get, group["params"])):
                if "step" in state:
                    state["mu"] = torch.tensor(1 / max(1, float(state["step"]) - group["t0"]))
        return super().state_dict()


class Rprop(Optimizer):
    _rule_name = "Rprop"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)


class Adagrad(Optimizer):
    _rule_name = "Adagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)
        # As in PyTorch, the state is there from the start, so that processes can share it.
        for own in self._members(self.param_groups):
            for index, param in enumerate(own.params):
                if param.is_cpu and param.requires_grad:
                    conform(self.state[param], own.slot(index), own, self._counts_steps)

    def share_memory(self) -> None:
        for state in self.state.values():
            state["sum"].share_memory_()


class Adadelta(Optimizer):
    _rule_name = "Adadelta"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)


class RMSprop(Optimizer):
    _rule_name = "RMSprop"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)

    def _options(self, group: Group) -> Group:
        options = super()._options(group)
        options["rho"] = options.pop("alpha")
        return options


class Adam(Optimizer):
    _rule_name = "Adam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)


class AdamW(Optimizer):
    _rule_name = "AdamW"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, {**_defaults(locals()), "decoupled_weight_decay": True}, **extras)

    def _options(self, group: Group) -> Group:
        # As in PyTorch, even after loading the state of an Adam.
        return {**super()._options(group), "decoupled": True}


class SparseAdam(Optimizer):
    _rule_name = "SparseAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)


class Adamax(Optimizer):
    _rule_name = "Adamax"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)


class NAdam(Optimizer):
    _rule_name = "NAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)


class RAdam(Optimizer):
    _rule_name = "RAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **extras: Unpack[Extras],
    ) -> None:
        super().__init__(params, _defaults(locals()), **extras)
