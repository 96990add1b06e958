"""schuss, through the functions of bridge.cpp and fit_bridge.cpp."""

import ctypes
import itertools
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path

from timing import Timer

# In the order of schuss::Format.
FORMATS = ("f32", "f64", "bf16", "fp16", "q8")

FOLDER = Path(__file__).parent.parent / "build/release/bench"
DENSE_FIT = c_double, (c_void_p, c_void_p, c_size_t, c_size_t, c_int64, c_int64, c_void_p, c_int64)

library = ctypes.CDLL(str(FOLDER / "libschuss_bridge.so"))
for name, result, arguments in (
    (
        "workload_create",
        c_void_p,
        (c_char_p, c_size_t, c_size_t, c_int, c_int, c_int, c_double, c_size_t),
    ),
    ("workload_destroy", None, (c_void_p,)),
    ("workload_params", c_void_p, (c_void_p, c_size_t)),
    ("workload_grads", c_void_p, (c_void_p, c_size_t)),
    ("workload_bytes_held", c_double, (c_void_p,)),
    ("workload_bytes_moved", c_double, (c_void_p,)),
    ("time_step", c_double, (c_void_p, c_int64)),
    ("time_floor", c_double, (c_void_p, c_int64)),
    ("choose_target", None, (c_char_p,)),
    ("target_name", c_char_p, ()),
    ("runs_target", c_bool, (c_char_p,)),
    ("rule_name_at", c_char_p, (c_size_t,)),
    ("overhead_bytes", c_double, (c_size_t, c_size_t)),
    ("time_gradient_bound", c_double, (c_int64, c_int64)),
    ("time_dense_fit", *DENSE_FIT),
    (
        "time_sparse_fit",
        c_double,
        (c_char_p, *[c_void_p] * 4, c_size_t, c_size_t, c_double, c_void_p, c_int64),
    ),
    ("table_create", c_void_p, (c_char_p, c_void_p, c_size_t, c_size_t)),
    ("table_destroy", None, (c_void_p,)),
    ("table_step", None, (c_void_p, c_void_p, c_size_t, c_void_p, c_size_t)),
):
    getattr(library, name).restype = result
    getattr(library, name).argtypes = arguments

RULES: list[str] = [
    name.decode()
    for name in itertools.takewhile(bool, map(library.rule_name_at, itertools.count()))
]


class Workload:
    """`tensors` tensors of `size` random parameters and gradients, stepped on two threads."""

    def __init__(
        self,
        rule: str,
        size: int,
        tensors: int = 1,
        *,
        weights: str = "f32",
        state: str = "f32",
        stochastic: bool = False,
        max_norm: float = 0,
        misalignment: int = 0,
    ) -> None:
        self.size, self.tensors, self.weights = size, tensors, weights
        self.handle = library.workload_create(
            rule.encode(),
            size,
            tensors,
            FORMATS.index(weights),
            FORMATS.index(state),
            stochastic,
            max_norm,
            misalignment,
        )
        self.step: Timer = partial(library.time_step, self.handle)
        self.floor: Timer = partial(library.time_floor, self.handle)
        self.bytes_held: float = library.workload_bytes_held(self.handle)
        self.bytes_moved: float = library.workload_bytes_moved(self.handle)

    def __del__(self) -> None:
        library.workload_destroy(self.handle)

    def buffers(self, tensor: int) -> tuple[memoryview, memoryview]:
        """The very bytes of a tensor's parameters and gradients."""
        array = ctypes.c_char * (self.size * (4 if self.weights == "f32" else 2))
        return (
            memoryview(array.from_address(library.workload_params(self.handle, tensor))),
            memoryview(array.from_address(library.workload_grads(self.handle, tensor))),
        )
