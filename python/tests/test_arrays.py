"""schuss without PyTorch."""

import errno
import pickle
import signal
import subprocess
import sys
import threading
from importlib.resources import files

import numpy as np
import pytest
import schuss
import scipy.sparse


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x = random.standard_normal((300, 6), np.float32) * (random.random((300, 6)) < 0.5)
    return x, x @ random.standard_normal((6, 3), np.float32)


def test_it_needs_no_torch_and_ships_its_types():
    subprocess.run(
        [sys.executable, "-c", "import schuss, sys; assert 'torch' not in sys.modules"], check=True
    )
    assert "def AdamW(*, lr: float = 0.001" in (files("schuss") / "_core.pyi").read_text()


def test_rules_have_names_options_and_text():
    rule = pickle.loads(
        pickle.dumps(schuss.Momentum(lr=np.float32(0.5), form="average", maximize=True))
    )
    assert rule.name == "Momentum"
    assert rule.options.items() >= {"lr": 0.5, "form": "average", "maximize": True}.items()
    with pytest.raises(schuss.Error, match='Adam has no option "rho"'):
        schuss.Adam(rho=1)
    with pytest.raises(TypeError, match="lr is None"):
        schuss.Adam(lr=None)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_arrays_are_stepped_in_place(dtype, order):
    params = np.ones((2, 3), dtype, order)
    grads = np.arange(6, dtype=dtype).reshape(2, 3).copy(order)
    optimizer = schuss.Optimizer(schuss.Momentum(lr=0.25, momentum=0.5))
    optimizer.add("w", params, grads, lower=-0.5)
    optimizer.step()
    assert optimizer.step(max_norm=100, zero_grad=True).grad_norm == pytest.approx(55**0.5)
    assert params.tolist() == [[1, 0.375, -0.25], [-0.5] * 3]
    assert optimizer.state("w")["momentum_buffer"].tolist() == [[0, 1.5, 3], [4.5, 6, 7.5]]
    assert not grads.any()


def test_what_would_need_a_copy_is_refused():
    optimizer = schuss.Optimizer(schuss.SGD())
    params, frozen = np.zeros((4, 4), np.float32), np.zeros((4, 4), np.float32)
    frozen.flags.writeable = False
    for arrays, message in (
        ((params[:, ::2],), "params must be contiguous"),
        ((frozen,), "params is read-only"),
        ((np.zeros(3, int),), "params must hold float"),
        ((params, frozen.T), "grads must have the shape and the memory order"),
    ):
        with pytest.raises(schuss.Error, match=message):
            optimizer.add("w", *arrays)
    optimizer.add("w", params, frozen)
    with pytest.raises(schuss.Error, match="grads is const"):
        optimizer.step(zero_grad=True)


def test_sparse_rows_and_a_checkpoint(tmp_path):
    table = np.zeros((4, 2), np.float32)
    optimizer = schuss.Optimizer(schuss.SGD(lr=1))
    optimizer.add("table", table)
    optimizer.set_sparse_gradient("table", np.array([3, 1, 3]), np.ones((3, 2), np.float32))
    optimizer.step()
    optimizer.save(tmp_path / "run", note="é")
    optimizer.step()
    assert optimizer.load(tmp_path / "run") == "é"
    assert table[:, 0].tolist() == [0, -1, 0, -2]
    with pytest.raises(FileNotFoundError) as caught:
        optimizer.load(tmp_path / "absent")
    assert caught.value.errno == errno.ENOENT


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_built_in_models(data, convert):
    x, y = data
    labels = y.argmax(1)
    options = {"epochs": 40, "schedule": schuss.Schedule.cosine(400)}
    for model, right in (
        (schuss.LeastSquares(convert(x), y), lambda m, t: np.abs(m.predict(t, x) - y) < 1e-2),
        (schuss.Softmax(convert(x), labels, 3), lambda m, t: m.classify(t, convert(x)) == labels),
        (
            schuss.Logistic(convert(x), y[:, 0] > 0),
            lambda m, t: (m.predict(t, x) > 0.5) == (y[:, 0] > 0),
        ),
    ):
        theta = np.zeros(model.parameter_count, np.float32)
        report = schuss.minimize(model, theta, schuss.Adam(lr=0.2), **options)
        assert (report.reason, len(report.losses)) == ("epochs", 40)
        assert report.loss == pytest.approx(model.loss(theta), abs=1e-3)
        assert right(model, theta).mean() > 0.95


def test_a_model_borrows_its_data_and_refuses_bad_data(data):
    x, y = data
    model = schuss.LeastSquares(x, y)
    y[:] = 0
    assert model.loss(np.zeros(21, np.float32)) == 0
    for make, message in (
        (
            lambda: schuss.LeastSquares(x.astype(float), y),
            "x must be a C-contiguous array of float32",
        ),
        (lambda: schuss.LeastSquares(scipy.sparse.csc_array(x), y), "must be a CSR matrix"),
        (lambda: schuss.Logistic(x, np.full(300, 1 << 32)), "the label of row 0"),
        (lambda: schuss.Logistic(x, np.full(300, 0.5)), "labels must be integers"),
        (lambda: model.predict(np.zeros(21, np.float32), y), "x has 3 columns"),
    ):
        with pytest.raises(schuss.Error, match=message):
            make()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_objective_in_python(data, dtype):
    x, y = data

    def objective(theta, samples, grad):
        errors = x[samples] @ theta - y[samples]
        grad += x[samples].T @ errors
        return np.square(errors).sum() / 2

    theta, epochs = np.zeros((6, 3), dtype), []
    report = schuss.minimize(
        objective,
        300,
        theta,
        schuss.Adam(lr=0.1),
        threads=2,
        shards=2,
        schedule=lambda steps: 0.995**steps,
        on_epoch=lambda report: epochs.append(report.epochs),
        stop_when=lambda report: np.float64(report.loss) < 1e-8,
        upper=np.float32(100),
        max_steps=5000,
    )
    assert report.reason == "callback"
    assert epochs == list(range(1, report.epochs + 1))
    np.testing.assert_allclose(x @ theta, y, atol=1e-3)
    with pytest.raises(ZeroDivisionError):
        schuss.minimize(lambda *_: 1 / 0, 300, theta, schuss.SGD(), threads=2, shards=2)


def test_other_threads_run_during_a_fit_and_ctrl_c_stops_it(data, tmp_path):
    model = schuss.LeastSquares(*data)
    theta = np.zeros(21, np.float32)

    def interrupt_once_it_runs():
        while not theta.any():
            pass
        signal.raise_signal(signal.SIGINT)

    # A process that was started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        schuss.minimize(model, theta, schuss.SGD(), max_seconds=60, checkpoint=tmp_path / "run")
    assert (tmp_path / "run").exists()
