"""The table of docs/performance.md for two processes on this machine, with a thread each."""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import torch
import torch.distributed as dist
from bridge import FOLDER
from timing import header, row, timer_of
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.multiprocessing.spawn import spawn

MPIRUN = Path(__file__).parent.parent / "tests/mpi/on_this_machine"
TOTAL = 32 << 20


def under_mpirun(ranks: int, *arguments: object) -> list[float]:
    command = [str(part) for part in (MPIRUN, ranks, FOLDER / "schuss_cluster", *arguments)]
    return [float(line) for line in subprocess.check_output(command).split()]


def zero_rank(rank: int, folder: str, tensors: int) -> None:
    """Gradients lie in one buffer, as under DDP, and parameters are sent in buckets."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    grads = torch.full((TOTAL,), 0.01)
    params = [torch.ones(TOTAL // tensors, requires_grad=True) for _ in range(tensors)]
    for param, grad in zip(params, grads.chunk(tensors), strict=True):
        param.grad = grad
    optimizer = ZeroRedundancyOptimizer(
        params, torch.optim.AdamW, parameters_as_bucket_view=True, fused=True
    )

    def step() -> None:
        dist.all_reduce(grads)
        optimizer.step()

    seconds = median([timer_of(step)(1) for _ in range(8)][1:])
    if rank == 0:
        Path(folder, "seconds").write_text(str(seconds))
    dist.destroy_process_group()


def zero_seconds(tensors: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        spawn(zero_rank, (folder, tensors), nprocs=2)
        return float(Path(folder, "seconds").read_text())


def cluster() -> None:
    """schuss::mpi on two ranks."""
    header("two ranks", "result")
    gain = median(under_mpirun(1, "fit")[0] / under_mpirun(2, "fit")[0] for _ in range(5))
    row("gradient-bound fit, against one rank", f"{gain:.2f}x")
    for tensors in (32, 2048):
        runs = [
            (*under_mpirun(2, "step", tensors, TOTAL // tensors, 0), zero_seconds(tensors))
            for _ in range(3)
        ]
        seconds, gain = median(r[0] for r in runs), median(r[2] / r[0] for r in runs)
        label = f"AdamW, 32M in {tensors:,} tensors, against gloo and `ZeroRedundancyOptimizer`"
        row(label, f"{seconds * 1e3:.0f} ms, {gain:.2f}x")
        row("its memory on a rank, over the whole state's", f"{runs[0][1] / (8 * TOTAL):.3f}")


TABLES = (cluster,)
