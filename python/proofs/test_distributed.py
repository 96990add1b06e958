"""Two processes over gloo on loopback, against one that sees the whole batch."""

import os
from datetime import timedelta

import pytest
import schuss.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

# A large eps makes the step depend on the gradient's size, and so on the clipping.
OPTIONS = {"lr": 0.05, "eps": 0.1}
MAX_NORM = 0.1


def new_model():
    torch.manual_seed(0)
    # Odd sizes shard unevenly, and the last layer leaves one rank with nothing.
    return torch.nn.Sequential(
        torch.nn.Linear(9, 33), torch.nn.Tanh(), torch.nn.Linear(33, 5), torch.nn.Linear(5, 1)
    )


def backward(model, step, share=slice(None)):
    inputs = torch.randn(8, 9, generator=torch.Generator().manual_seed(step))[share]
    model.zero_grad()
    (model(inputs)[:, 0] - 3 * inputs[:, 0]).square().mean().backward()


def wrapped(way):
    model = new_model()
    if way == "ddp":
        model = DistributedDataParallel(model)
    else:
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        fully_shard(model[0], mesh=mesh)
        fully_shard(model, mesh=mesh)
    return model, schuss.torch.AdamW(model.parameters(), max_grad_norm=MAX_NORM, **OPTIONS)


def compare_on_rank(rank, way, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=rank)
    whole = new_model()
    reference = torch.optim.AdamW(whole.parameters(), **OPTIONS)
    model, optimizer = wrapped(way)
    for step in range(20):
        backward(whole, step)
        norm = float(torch.nn.utils.clip_grad_norm_(whole.parameters(), MAX_NORM))
        reference.step()
        backward(model, step, slice(rank, None, 2))
        optimizer.step()
        assert norm > MAX_NORM
        assert optimizer.grad_norm == pytest.approx(norm, rel=1e-4)
        if step == 9:
            dcp.save(state_of(model, optimizer), checkpoint_id=f"{folder}/run")
            model, optimizer = wrapped(way)
            state = state_of(model, optimizer)
            dcp.load(state, checkpoint_id=f"{folder}/run")
            set_state_dict(
                model,
                optimizer,
                model_state_dict=state["model"],
                optim_state_dict=state["optimizer"],
            )
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(ours if way == "ddp" else ours.full_tensor(), theirs)

    # A NaN in one rank's share skips the step on both.
    if rank == 0 or way == "ddp":
        grad = next(model.parameters()).grad
        (grad if way == "ddp" else grad.to_local())[0] = torch.nan
    with pytest.warns(schuss.torch.NonFiniteGradientWarning, match="skipped"):
        optimizer.step()
    # Or gloo's thread may still be releasing the last tensor as Python exits.
    dist.barrier()
    dist.destroy_process_group()


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


@pytest.mark.parametrize("way", ["ddp", "fsdp2"])
def test_two_processes_train_and_resume_as_one(way, tmp_path):
    torch.multiprocessing.spawn(compare_on_rank, (way, str(tmp_path)), nprocs=2)
