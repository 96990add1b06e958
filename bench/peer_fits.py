"""One epoch of Adam on a linear classifier, from zeros and shuffled, by each contestant."""

import ctypes
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import torch
from bridge import DENSE_FIT, FOLDER, library
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier
from timing import Timer, timer_of

Floats = NDArray[np.float32]


@dataclass
class Task:
    x: Floats
    labels: NDArray[np.int32]
    # 1 is logistic regression, and more is softmax.
    outputs: int
    batch: int


@dataclass
class Fit:
    timer: Timer
    # The logits of some rows, after the last run.
    logits: Callable[[Floats], Any]


def native(function: Any, task: Task) -> Fit:
    count, features = task.x.shape
    theta = np.zeros(task.outputs * (features + 1), np.float32)
    weights, intercepts = theta[: -task.outputs].reshape(-1, features), theta[-task.outputs :]

    def timer(repeats: int) -> float:
        arrays = task.x.ctypes.data, task.labels.ctypes.data
        shape = count, features, task.outputs, task.batch
        return float(function(*arrays, *shape, theta.ctypes.data, repeats))

    return Fit(timer, lambda x: x @ weights.T + intercepts)


def with_schuss(task: Task) -> Fit:
    return native(library.time_dense_fit, task)


def with_ensmallen(task: Task) -> Fit:
    function = ctypes.CDLL(str(FOLDER / "libschuss_ensmallen.so")).time_dense_fit
    function.restype, function.argtypes = DENSE_FIT
    return native(function, task)


def with_jax(task: Task) -> Fit:
    """The whole epoch is compiled. It leaves out a short last batch."""
    x, labels = jax.numpy.asarray(task.x), jax.numpy.asarray(task.labels)
    optimizer = optax.adam(1e-3)
    start = jax.numpy.zeros((x.shape[1], task.outputs)), jax.numpy.zeros(task.outputs)
    params = start

    def loss(params: Any, x: Any, labels: Any) -> Any:
        logits = x @ params[0] + params[1]
        if task.outputs == 1:
            return optax.sigmoid_binary_cross_entropy(logits[:, 0], labels).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def epoch(x: Any, labels: Any, batches: Any) -> Any:
        def step(carried: Any, rows: Any) -> tuple[Any, None]:
            updates, state = optimizer.update(
                jax.grad(loss)(carried[0], x[rows], labels[rows]), carried[1]
            )
            return (optax.apply_updates(carried[0], updates), state), None

        return jax.lax.scan(step, (start, optimizer.init(start)), batches)[0][0]

    compiled = jax.jit(epoch)

    def run() -> None:
        nonlocal params
        order = np.random.default_rng(0).permutation(len(x)).astype(np.int32)
        batches = order[: len(x) - len(x) % task.batch].reshape(-1, task.batch)
        params = jax.block_until_ready(compiled(x, labels, batches))

    return Fit(timer_of(run), lambda rows: rows @ params[0] + params[1])


def with_torch(task: Task) -> Fit:
    x = torch.from_numpy(task.x)
    labels = torch.from_numpy(task.labels)
    logistic = task.outputs == 1
    labels = labels.float()[:, None] if logistic else labels.long()
    loss = torch.nn.BCEWithLogitsLoss() if logistic else torch.nn.CrossEntropyLoss()
    model = torch.nn.Linear(x.shape[1], task.outputs)

    def run() -> None:
        for tensor in model.parameters():
            tensor.data.zero_()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for rows in torch.randperm(len(x)).split(task.batch):
            optimizer.zero_grad()
            loss(model(x.index_select(0, rows)), labels[rows]).backward()
            optimizer.step()

    return Fit(timer_of(run), lambda rows: model(torch.from_numpy(rows)).detach().numpy())


def with_sklearn(task: Task) -> Fit:
    """It starts from small random weights."""
    warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")
    model = MLPClassifier((), alpha=0, batch_size=task.batch, max_iter=1, random_state=0)
    return Fit(
        timer_of(partial(model.fit, task.x, task.labels)),
        lambda rows: rows @ model.coefs_[0] + model.intercepts_[0],
    )


PEERS = {
    "JAX": with_jax,
    "ensmallen": with_ensmallen,
    "scikit-learn": with_sklearn,
    "PyTorch": with_torch,
}
