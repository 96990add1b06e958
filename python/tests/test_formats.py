"""What schuss adds: every rule, compact formats, clipping and stepping in backward."""

import copy
import gc
import io
import pickle

import pytest
import schuss
import schuss.torch
import torch

from support import RULES, assert_close, assert_same, clones, parameters, set_gradients, train

STORAGES = [
    (torch.float32, {}),
    (torch.float32, {"state_format": "q8"}),
    (torch.bfloat16, {}),
    (torch.bfloat16, {"state_format": "q8", "rounding": "stochastic", "seed": 3}),
    (torch.float16, {"state_format": "bf16"}),
]


def dense_steps(optimizer, first, last):
    params = optimizer.param_groups[0]["params"]
    for step in range(first, last):
        set_gradients(params, step)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
    return params


@pytest.mark.parametrize("name", RULES)
def test_every_rule_has_the_bits_of_the_array_optimizer(name):
    params = parameters()
    arrays = [p.detach().numpy().copy() for p in params]
    ours = getattr(schuss.torch, name)(params, lr=0.1, state_format="q8")
    plain = schuss.Optimizer(getattr(schuss, name)(lr=0.1))
    for index, array in enumerate(arrays):
        plain.add(str(index), array, state_format="q8")
    for step in range(4):
        set_gradients(params, step)
        ours.step()
        for index, p in enumerate(params):
            plain.set_gradient(index, p.grad.numpy())
        plain.step()
    assert_same([p.detach() for p in params], [torch.from_numpy(array) for array in arrays])


@pytest.mark.parametrize(("dtype", "extras"), STORAGES)
@pytest.mark.parametrize("name", RULES)
def test_a_run_resumes_to_the_same_bits(name, dtype, extras):
    make = getattr(schuss.torch, name)
    own = {"SGD": {"momentum": 0.9, "dampening": 0.1}, "Nesterov": {"form": "average"}}
    whole = make(parameters(dtype), lr=0.01, **own.get(name, {}), **extras)
    params = dense_steps(whole, 0, 5)
    file = io.BytesIO()
    torch.save(whole.state_dict(), file)
    loaded = make(clones(params))
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    others = [loaded, copy.deepcopy(whole), pickle.loads(pickle.dumps(whole))]
    dense_steps(whole, 5, 10)
    for other in others:
        assert_same(dense_steps(other, 5, 10), params)


def test_bf16_trains_as_float32_does_by_default():
    param = torch.ones(100, dtype=torch.bfloat16)
    param.grad = torch.zeros_like(param)
    optimizer = schuss.torch.AdamW([param], weight_decay=0.1)
    for _ in range(1000):
        optimizer.step()
    assert param.float().mean() == pytest.approx(0.905, abs=2e-3)
    assert optimizer.state[param]["exp_avg"].dtype == torch.float32


def test_state_changes_format_and_layout_with_its_values():
    (start,) = parameters(shapes=[(6, 5, 4, 3)])
    theirs = torch.optim.Adam([start])
    train(theirs, 0, 3)
    param = start.detach().contiguous(memory_format=torch.channels_last)
    ours = schuss.torch.Adam([param], state_format="q8")
    ours.load_state_dict(theirs.state_dict())
    assert ours.state[param]["exp_avg"].shape == (3, 132)

    last = schuss.torch.Adam(clones([start]))
    last.load_state_dict(ours.state_dict())
    last.param_groups[0]["state_format"] = "f32"
    for key in ("exp_avg", "exp_avg_sq"):
        found, expected = last.state_dict()["state"][0][key], theirs.state[start][key]
        torch.testing.assert_close(found, expected, rtol=0.3, atol=1e-5)


def test_clipping_is_that_of_clip_grad_norm():
    ours = schuss.torch.Adam(parameters(), eps=1, max_grad_norm=0.5)
    theirs = torch.optim.Adam(parameters(), eps=1)
    norms = []
    theirs.register_step_pre_hook(
        lambda *_: norms.append(
            torch.nn.utils.clip_grad_norm_(theirs.param_groups[0]["params"], 0.5)
        )
    )
    assert_close(train(ours, 0, 3), train(theirs, 0, 3))
    assert ours.grad_norm == pytest.approx(float(norms[-1]))


@pytest.mark.parametrize("name", ["AdamW", "LAMB", "SGD"])
def test_stepping_in_backward_frees_gradients_and_keeps_the_bits(name):
    model = torch.nn.Sequential(torch.nn.Linear(9, 40), torch.nn.Tanh(), torch.nn.Linear(40, 3))
    twin, inputs = copy.deepcopy(model), torch.randn(5, 9)
    make = getattr(schuss.torch, name)
    eager = make(model.parameters(), state_format="q8", step_in_backward=True)
    usual = make(twin.parameters(), state_format="q8")
    for _ in range(3):
        model(inputs).square().sum().backward()
        assert all(p.grad is None for p in model.parameters())
        eager.step()
        eager.load_state_dict(eager.state_dict())
        usual.zero_grad()
        twin(inputs).square().sum().backward()
        usual.step()
    assert_same(model.state_dict(), twin.state_dict())
    del eager
    gc.collect()
    model(inputs).sum().backward()
    assert model[0].weight.grad is not None


def test_eval_shows_the_true_parameters_and_train_takes_them_back():
    optimizer = schuss.torch.ScheduleFreeAdamW(parameters(), lr=0.1)
    params = train(optimizer, 0, 5)
    ahead = clones(params)
    optimizer.eval()
    assert_close(params[0], ahead[0] - 0.1 * optimizer.state[params[0]]["lead"])
    with pytest.raises(schuss.Error, match="eval mode"):
        optimizer.step()
    resumed = schuss.torch.ScheduleFreeAdamW(clones(params))
    resumed.load_state_dict(optimizer.state_dict())
    optimizer.train()
    resumed.train()
    assert_same(params, ahead)
    assert_close(resumed.param_groups[0]["params"], ahead)


@pytest.mark.parametrize("extras", [{}, {"max_grad_norm": 1}])
def test_a_bad_gradient_is_named_and_destroys_nothing(extras):
    model = torch.nn.Linear(3, 2)
    optimizer = schuss.torch.AdamW(model.named_parameters(), **extras)
    set_gradients(list(model.parameters()), 0)
    model.bias.grad[1] = torch.nan
    before = clones(model.parameters())
    with pytest.warns(
        schuss.torch.NonFiniteGradientWarning, match=r"in bias \(parameter 1"
    ) as seen:
        optimizer.step()
    assert seen[0].filename == __file__
    assert model.bias[1] == before[1][1]
    assert torch.equal(model.weight, before[0]) == bool(extras)
    assert len(optimizer.state) == (0 if extras else 2)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("Adam", {"lr": -1}, ValueError, "lr is -1"),
        ("Adam", {"betas": (1, 0.5)}, ValueError, "beta1 is 1"),
        ("Adam", {"state_format": "int4"}, ValueError, "state_format is 'int4'"),
        ("Adam", {"max_grad_norm": 0}, ValueError, "max_grad_norm is 0"),
        ("Adam", {"max_grad_norm": 1, "step_in_backward": True}, ValueError, "every gradient"),
        ("NormalizedSGD", {"step_in_backward": True}, ValueError, "all at once"),
        ("Adam", {"differentiable": True}, ValueError, "differentiable"),
        ("SGD", {"nesterov": True}, ValueError, "momentum is 0"),
        ("Adam", {"momentum": 0.9}, TypeError, "no argument 'momentum'"),
        ("Lion", {"eps": 1}, TypeError, "no argument 'eps'"),
    ],
)
def test_bad_arguments(name, options, error, message):
    with pytest.raises(error, match=message):
        getattr(schuss.torch, name)(parameters(), **options)


def test_another_device_is_refused_before_anything_changes():
    params = [torch.ones(3), torch.ones(3, device="meta")]
    for p in params:
        p.grad = torch.ones_like(p)
    optimizer = schuss.torch.Adam(params)
    with pytest.raises(schuss.Error, match="parameter 1 of group 0 is on meta"):
        optimizer.step()
    assert params[0].tolist() == [1, 1, 1]
    assert not optimizer.state


def test_state_of_another_shape_is_refused_and_changes_nothing():
    source = torch.optim.Adam(parameters(shapes=[(99,)]), lr=5)
    target = schuss.torch.Adam(parameters(shapes=[(100,)]))
    train(source, 0, 1)
    train(target, 0, 2)
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(ValueError, match=r"exp_avg of parameter 0 of group 0 has shape \(99,\)"):
        target.load_state_dict(source.state_dict())
    assert target.param_groups[0]["lr"] == 1e-3
    assert_same(target.state_dict()["state"], before["state"])


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda p: schuss.torch.Adam(p, state_format="q8"), (99,), r"is for shape \(99,\)"),
        (torch.optim.Adamax, (100,), "lacks exp_avg_sq"),
        (lambda p: torch.optim.SGD(p, momentum=0.9), (100,), "lacks exp_avg"),
    ],
)
def test_state_of_another_rule_or_in_blocks_of_another_shape_is_refused(make, shape, message):
    source = make(parameters(shapes=[shape]))
    train(source, 0, 1)
    with pytest.raises(ValueError, match=message):
        schuss.torch.Adam(parameters(shapes=[(100,)])).load_state_dict(source.state_dict())
