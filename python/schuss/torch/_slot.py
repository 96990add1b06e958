"""A parameter of any layout, as the one flat array that the kernels step."""

import math
import sys

import torch
from torch import Tensor

from .._core import Error

_DTYPES = (
    torch.float32,
    torch.float64,
    torch.bfloat16,
    torch.float16,
    torch.complex64,
    torch.complex128,
)


def is_sharded(tensor: Tensor) -> bool:
    # No DTensor can exist before its module is imported, and that import is slow.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def memory_order(tensor: Tensor) -> list[int]:
    """The axes, from the one with the largest stride."""
    axes = list(range(tensor.ndim))
    return axes if tensor.is_contiguous() else sorted(axes, key=lambda axis: -tensor.stride()[axis])


def _is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its values."""
    has_memory = tensor.data_ptr() != 0 or tensor.numel() == 0
    return has_memory and not (tensor.is_conj() or tensor.is_neg())


class Slot:
    def __init__(self, param: Tensor, name: str, row_wise: bool) -> None:
        self.param, self.name, self.sharded = param, name, is_sharded(param)
        own = self.local(param).detach()
        if own.device.type != "cpu":
            raise Error(f"{name} is on {own.device}; schuss steps only tensors on the CPU")
        if own.layout != torch.strided or own.dtype not in _DTYPES:
            raise Error(f"{name} is {own.layout} {own.dtype}; it must be a strided float tensor")

        grad = param.grad
        sparse = grad is not None and grad.layout != torch.strided
        # The leading axes that number a row.
        self._row_axes = grad.sparse_dim() if grad is not None and sparse else 1
        self.row_wise = row_wise
        self.by_rows = sparse or row_wise or own.is_contiguous()
        self.row_size = self._row_size(1 if row_wise else self._row_axes) if self.by_rows else 1
        in_order = own if self.by_rows else own.permute(memory_order(own))
        # With gaps between its elements, it is stepped in a copy.
        self.staged = not in_order.is_contiguous() or not _is_plain(own)
        self.array = torch.empty(own.shape, dtype=own.dtype, device="cpu") if self.staged else own

    def _row_size(self, row_axes: int) -> int:
        floats = math.prod(self.param.shape[row_axes:]) * (2 if self.param.is_complex() else 1)
        return 1 if self.sharded else max(floats, 1)

    @staticmethod
    @torch.no_grad()
    def local(tensor: Tensor) -> Tensor:
        """This rank's part."""
        return tensor.to_local() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]

    def stage(self) -> None:
        self.array.copy_(self.local(self.param).detach())

    def unstage(self) -> None:
        self.local(self.param).detach().copy_(self.array)

    def empty_like(self, dtype: torch.dtype) -> Tensor:
        order = torch.contiguous_format if self.staged else torch.preserve_format
        return torch.empty_like(
            self.param if self.sharded else self.array,
            dtype=dtype,
            memory_format=order,
            requires_grad=False,
        )

    def lines_up(self, tensor: Tensor) -> bool:
        """Whether its elements lie in memory as those of `array` do."""
        own = self.local(tensor)
        return (
            own.layout == torch.strided
            and own.is_cpu
            and own.shape == self.array.shape
            and _is_plain(own)
            and own.data_ptr() % own.itemsize == 0
            and own.permute(memory_order(self.array)).is_contiguous()
        )

    @torch.no_grad()
    def adapt(self, grad: Tensor) -> tuple[Tensor, Tensor | None] | None:
        """A gradient's values and, if it is sparse, its rows. None if it needs a new slot."""
        if self.sharded:
            grad = grad.redistribute(placements=self.param.placements)  # type: ignore[attr-defined]
            grad = self.local(grad)
        if grad.shape != self.array.shape:
            raise Error(f"{self.name} has shape {self.array.shape}, and its gradient {grad.shape}")
        if self.sharded or grad.ndim == 0:
            grad = grad.to_dense()
        if grad.layout == torch.strided:
            lined_up = self.lines_up(grad)
            return grad if lined_up else torch.empty_like(self.array, dtype=grad.dtype).copy_(
                grad
            ), None
        if self.row_wise and grad.sparse_dim() != 1:
            grad = grad.to_dense().to_sparse(1)
        if not self.by_rows or (grad.sparse_dim() != self._row_axes and not self.row_wise):
            return None
        grad = grad.to_sparse_coo()
        rows, *others = grad._indices()
        for size, indices in zip(grad.shape[1:], others, strict=False):
            rows = rows * size + indices
        return grad._values().resolve_conj().contiguous(), rows.contiguous()
