"""The tables of docs/performance.md that time fits and sparse steps."""

import gzip
import itertools
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bridge import library
from peer_fits import PEERS, Task, with_schuss
from scipy.sparse import csr_matrix
from sklearn.linear_model import SGDClassifier
from timing import Timer, header, race, row, timer_of

generator = np.random.default_rng(0)


def fashion_mnist(part: str) -> tuple[Any, Any]:
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

    def read(name: str, start: int) -> Any:
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()),
            np.uint8,
            offset=start,
        )

    return read("images-idx3", 16).reshape(-1, 784) / np.float32(255), read(
        "labels-idx1", 8
    ).astype(np.int32)


def fashion() -> None:
    """An epoch of softmax regression on Fashion-MNIST, with Adam and batch 128."""
    task = Task(*fashion_mnist("train"), outputs=10, batch=128)
    test_x, test_labels = fashion_mnist("t10k")
    fits = {name: make(task) for name, make in {"schuss": with_schuss, **PEERS}.items()}
    result = race({name: fit.timer for name, fit in fits.items()}, 15)
    header("Fashion-MNIST", "ms an epoch", "test accuracy", "schuss is")
    for name, fit in fits.items():
        accuracy = np.mean(np.argmax(fit.logits(test_x), axis=1) == test_labels)
        row(
            name,
            f"{result.seconds(name) * 1e3:.1f}",
            f"{accuracy:.1%}",
            f"{result.speedup(name):.1f}x" if name in PEERS else "",
        )


def random_task(count: int, features: int, outputs: int, batch: int) -> Task:
    x = generator.standard_normal((count, features), np.float32)
    return Task(x, generator.integers(max(outputs, 2), size=count, dtype=np.int32), outputs, batch)


def dense() -> None:
    """Dense fits of each shape, against the fastest peer for that shape."""
    header("batch", "features", "1 output", "16 outputs", "100 outputs")
    for batch, features in (*itertools.product((16, 4096), (20, 5000)), (200, 333)):
        count = min(1024 * batch, max(8192, (1 << 25) // features // batch * batch), 1 << 18)
        cells = []
        for outputs in (1, 16, 100):
            task = random_task(count, features, outputs, batch)
            fits = {name: make(task) for name, make in {"schuss": with_schuss, **PEERS}.items()}
            result = race({name: fit.timer for name, fit in fits.items()}, 5)
            best = result.fastest(PEERS)
            cells.append(f"{result.speedup(best):.1f}x {best}")
        row(batch, features, *cells)


def sparse_data(count: int, features: int) -> tuple[Any, Any]:
    """Like text: 20 to 80 entries a row, with Zipf's law for the columns, and rows of length 1."""
    lengths = generator.integers(20, 81, count)
    starts = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
    ranks = (features ** generator.random(starts[-1])).astype(np.int32) - 1
    columns = generator.permutation(features).astype(np.int32)[ranks]
    x = csr_matrix(
        (np.repeat(lengths**-0.5, lengths).astype(np.float32), columns, starts), (count, features)
    )
    x.sum_duplicates()
    margins = x @ generator.standard_normal(features) * 4
    return x, (margins + generator.logistic(size=count) > np.median(margins)).astype(np.int32)


def sparse_fit(rule: str, x: Any, labels: Any, l2: float, theta: Any) -> Timer:
    arrays = (array.ctypes.data for array in (x.data, x.indices, x.indptr, labels))
    return partial(library.time_sparse_fit, rule.encode(), *arrays, *x.shape, l2, theta.ctypes.data)


def sparse() -> None:
    """An epoch of logistic regression with 1M features, against SGDClassifier."""
    l2, features = 1e-5, 1 << 20
    x, labels = sparse_data(500_000, features)

    def objective(weights: Any, intercept: float) -> str:
        losses = np.logaddexp(0, (1 - 2 * labels) * (x @ weights + intercept))
        return f"{losses.mean() + l2 / 2 * np.sum(weights**2):.4f}"

    peer = SGDClassifier("log_loss", alpha=l2, max_iter=1, tol=None, random_state=0)
    thetas = {rule: np.zeros(features + 1, np.float32) for rule in ("SGD lr=15", "Adagrad lr=0.3")}
    timers = {rule: sparse_fit(rule, x, labels, l2, theta) for rule, theta in thetas.items()}
    result = race({**timers, "peer": timer_of(partial(peer.fit, x, labels))}, 9)
    header("500,000 sparse rows", "ms an epoch", "loss after it", "schuss is")
    row(
        "`SGDClassifier`",
        f"{result.seconds('peer') * 1e3:.0f}",
        objective(peer.coef_[0], peer.intercept_[0]),
        "",
    )
    for rule, theta in thetas.items():
        row(
            f"`{rule}`",
            f"{result.seconds(rule) * 1e3:.0f}",
            objective(theta[:-1], theta.item(-1)),
            f"{result.speedup('peer', rule):.1f}x",
        )


def embedding_row(rule: str, peer_rule: str) -> None:
    rows, width, touched = 2_000_000, 64, 16384
    table = torch.randn(rows, width)
    values = torch.randn(touched, width)
    handle = library.table_create(rule.encode(), table.data_ptr(), rows, width)
    peer = getattr(torch.optim, peer_rule)([table])

    def ours(indices: Any) -> None:
        library.table_step(handle, indices.data_ptr(), touched, values.data_ptr(), width)

    def theirs(indices: Any) -> None:
        table.grad = torch.sparse_coo_tensor(indices[None], values, table.shape)
        peer.step()

    # Enough different batches to keep their rows out of the cache.
    batches = itertools.cycle([torch.randint(rows, (touched,)) for _ in range(199)])
    timers = {
        "schuss": timer_of(lambda: ours(next(batches))),
        "peer": timer_of(lambda: theirs(next(batches))),
    }
    timers["schuss"](199)  # Faults the state's pages in.
    with torch.sparse.check_sparse_tensor_invariants(False):
        result = race(timers)
    library.table_destroy(handle)
    row(
        f"`{rule}`",
        f"{result.seconds('schuss') * 1e9 / (touched * width):.2f}",
        f"{result.speedup('peer'):.1f}x its `{peer_rule}`",
    )


def embedding() -> None:
    """16,384 random rows of a 2M x 64 table."""
    header("sparse step", "ns a touched element", "against PyTorch")
    for rule in ("SparseAdam", "Adagrad", "SGD"):
        embedding_row(rule, rule)
    embedding_row("RowWiseAdagrad", "Adagrad")


def growth() -> None:
    """The time of an epoch with ten times the samples."""
    header("ten times the samples", "times the time")
    tasks = {str(count): random_task(count, 784, 10, 128) for count in (60_000, 600_000)}
    result = race({name: with_schuss(task).timer for name, task in tasks.items()})
    row("dense, 784 features, from 60,000", f"{result.speedup('600000', '60000'):.1f}")
    theta = np.zeros((1 << 20) + 1, np.float32)
    data = {str(count): sparse_data(count, 1 << 20) for count in (200_000, 2_000_000)}
    result = race(
        {name: sparse_fit("SGD lr=15", *rows, 1e-5, theta) for name, rows in data.items()}
    )
    row("sparse, 1M features, from 200,000", f"{result.speedup('2000000', '200000'):.1f}")


TABLES = (fashion, dense, sparse, embedding, growth)
