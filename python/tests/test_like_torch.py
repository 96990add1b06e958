"""The same arguments, results and state dicts as torch.optim."""

import copy
import inspect

import pytest
import schuss.torch
import torch

from support import assert_close, clones, parameters, set_gradients, train

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("SGD", {"dampening": 0.3}),
    ("ASGD", {}),
    ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.1}),
    ("Rprop", {}),
    ("Rprop", {"etas": (0.3, 1.5), "step_sizes": (1e-3, 0.02)}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.8), "amsgrad": True, "weight_decay": 0.1, "eps": 0.1}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "maximize": True, "fused": False}),
    ("SparseAdam", {}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.1}),
    ("RAdam", {"weight_decay": 0.1}),
]
NAMES = sorted({name for name, _ in CASES})


def both(name, params, **options):
    ours = getattr(schuss.torch, name)(clones(params), **options)
    return ours, getattr(torch.optim, name)(clones(params), **options)


@pytest.mark.parametrize("name", NAMES)
def test_arguments_and_defaults(name):
    def arguments(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.kind != p.VAR_KEYWORD]

    assert arguments(schuss.torch) == arguments(torch.optim)
    ours, theirs = both(name, parameters())
    assert ours.defaults.items() >= theirs.defaults.items()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_results_and_state_under_a_schedule(name, options, dtype):
    if name == "SparseAdam" and dtype.is_complex:
        pytest.skip("PyTorch refuses it")
    optimizers = both(name, parameters(dtype), **options)
    for optimizer in optimizers:
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        for step in range(12):
            train(optimizer, step, step + 1)
            scheduler.step()
    ours, theirs = optimizers
    assert_close(ours.param_groups[0]["params"], theirs.param_groups[0]["params"])
    ours, theirs = ours.state_dict()["state"], theirs.state_dict()["state"]
    assert ours.keys() == theirs.keys()
    for index, state in theirs.items():
        assert ours[index].keys() == state.keys()
        for key, value in state.items():
            assert_close(ours[index][key].to(dtype), torch.as_tensor(value).to(dtype))


@pytest.mark.parametrize("steps_before", [0, 5])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_state_dicts_load_both_ways(name, options, steps_before):
    for source in both(name, parameters(), **options):
        params = train(source, 0, steps_before)
        targets = both(name, params, lr=0.7)
        for target in targets:
            target.load_state_dict(copy.deepcopy(source.state_dict()))
        train(source, 5, 10)
        for target in targets:
            assert_close(train(target, 5, 10), params)


def test_groups_tensor_rates_and_missing_gradients():
    results = []
    for module in (schuss.torch, torch.optim):
        a, b, c = params = parameters()
        lr = torch.tensor(0.1)
        optimizer = module.AdamW([{"params": [a], "lr": lr}, {"params": [b], "eps": 0.1}])
        for step in range(8):
            set_gradients(params, step)
            if step % 3 == 0:
                b.grad = None
            if step == 4:
                optimizer.add_param_group({"params": [c], "betas": (0.1, 0.2)})
            optimizer.step()
            lr.mul_(0.5)
            optimizer.param_groups[1]["betas"] = (0.9 - step / 10, 0.99)
        assert optimizer.state[b]["step"] == 5
        results.append(params)
    assert_close(*results)


def test_one_cycle_moves_momentum_and_momentum_can_start_late():
    ours, theirs = both("SGD", parameters(), lr=0.1)
    for optimizer in (ours, theirs):
        train(optimizer, 0, 2)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for step in range(8):
            train(optimizer, step, step + 1)
            scheduler.step()
    assert_close(train(ours, 0, 1), train(theirs, 0, 1))


LAYOUTS = {
    "contiguous": lambda t: t.clone(),
    "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "transposed": lambda t: t.transpose(0, 3).contiguous().transpose(0, 3),
    "misaligned": lambda t: (
        torch.frombuffer(bytearray(4 * t.numel() + 1), dtype=t.dtype, offset=1)
        .view(t.shape)
        .copy_(t)
    ),
    "with_gaps": lambda t: torch.stack([t, t], -1)[..., 1],
}


@pytest.mark.parametrize("of_grad", [*LAYOUTS, "expanded"])
@pytest.mark.parametrize("of_param", LAYOUTS)
def test_any_strides(of_param, of_grad):
    start, grad = torch.randn(2, 4, 3, 5, 4)
    grad = grad[:1].expand_as(start) if of_grad == "expanded" else LAYOUTS[of_grad](grad)
    ours, theirs = LAYOUTS[of_param](start), start.clone()
    ours.grad, theirs.grad = grad, grad.contiguous()
    for optimizer in (
        schuss.torch.Adam([ours], 0.1, eps=1),
        torch.optim.Adam([theirs], 0.1, eps=1),
    ):
        optimizer.step()
        optimizer.step()
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {}), ("SGD", {"momentum": 0.5}), ("Adagrad", {}), ("SparseAdam", {})],
)
def test_sparse_embedding(name, options):
    optimizers = both(name, parameters(shapes=[(50, 6)]), lr=0.1, **options)
    for step in range(5):
        rows = torch.randint(50, (20,))
        for optimizer in optimizers:
            optimizer.zero_grad()
            (table,) = optimizer.param_groups[0]["params"]
            torch.nn.functional.embedding(rows, table, sparse=True).add(
                step
            ).square().sum().backward()
            optimizer.step()
    assert_close(*(optimizer.param_groups[0]["params"] for optimizer in optimizers))


def test_shared_conjugated_and_empty_gradients():
    results = []
    for module in (schuss.torch, torch.optim):
        params = [
            torch.ones(3),
            torch.ones(3),
            torch.ones(3, dtype=torch.complex64),
            torch.ones(0, 2),
        ]
        params[0].grad = params[1].grad = torch.arange(3.0)
        params[2].grad = torch.full((3,), 1 + 2j).conj()
        params[3].grad = torch.ones(0, 2)
        module.SGD(params, lr=0.5, momentum=0.5, foreach=False).step()
        results.append(params)
    assert_close(*results)
