"""Times steps of every rule, format, option and interface on inputs drawn from a seed, and ranks
them by their distance from the floor and from PyTorch."""

import argparse
import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import schuss
import schuss.torch
import torch
from bridge import Workload, library
from peer_steps import modes_of, torch_params
from survey_cases import Case, draw_cases
from timing import Timer, header, race, row, timer_of

# Below this a step's arrays may stay in the cache, and memory sets no floor.
CACHE_BYTES = 128 << 20
# So that thousands of steps along one gradient overflow no format.
LR = 1e-7
STEP_SIZES = (1e-8, 1e-6)
# Along one gradient, PyTorch's centered variance turns negative after 12/(1 - alpha) steps, and NaN
# then reaches the weights that all sides share.
CENTERED_ALPHA = 0.9999


@dataclass
class Result:
    case: Case
    seconds: float
    # None where there is no floor, or no peer with the same arithmetic.
    of_floor: float | None
    over_peer: float | None

    @property
    def worst(self) -> float:
        return min(r for r in (self.of_floor, self.over_peer, np.inf) if r is not None)

    @property
    def compressed(self) -> bool:
        formats = {self.case.settings.get(key) for key in ("weights", "state")}
        return bool(formats & {"bf16", "fp16", "q8"})

    def show(self) -> None:
        row(
            self.case,
            f"{self.seconds * 1e6:,.1f}",
            "" if self.of_floor is None else f"{self.of_floor:.0%}",
            "" if self.over_peer is None else f"{self.over_peer:.2f}x",
        )


def rule_text(case: Case) -> str:
    text = f"{case.rule} lr={LR} weight_decay={case.weight_decay}"
    if case.rule.endswith("centered=true"):
        return f"{text} rho={CENTERED_ALPHA}"
    return text + " min_step={} max_step={}".format(*STEP_SIZES) if case.rule == "Rprop" else text


def torch_call(case: Case) -> tuple[str, dict[str, Any]]:
    """The optimizer's name and arguments in PyTorch's terms."""
    name, _, form = case.rule.partition(" ")
    options: dict[str, Any] = {"lr": LR, "weight_decay": case.weight_decay}
    if name in ("Momentum", "Nesterov"):
        return "SGD", {**options, "momentum": 0.9, "nesterov": name == "Nesterov"}
    if name == "Rprop":
        return name, {"lr": LR, "step_sizes": STEP_SIZES}
    if name == "SparseAdam":
        return "Adam", options
    if form == "centered=true":
        options["alpha"] = CENTERED_ALPHA
    key, _, value = form.partition("=")
    return name, options | ({key: value == "true" or float(value)} if form else {})


def from_numpy(case: Case, work: Workload) -> Timer:
    own = work.settings
    optimizer = schuss.Optimizer(schuss.Rule(rule_text(case)), threads=own.threads)
    dtype = {"f32": np.float32, "f64": np.float64, "fp16": np.float16}[own.weights]
    for index, (params, grads) in enumerate(work.buffers()):
        optimizer.add(
            str(index),
            np.frombuffer(params, dtype),
            np.frombuffer(grads, dtype),
            state_format=own.state,
            rounding="stochastic" if own.stochastic else "master",
            lower=-1 if own.bounded else -np.inf,
            upper=1 if own.bounded else np.inf,
            average_decay=own.average_decay,
        )
    return timer_of(
        partial(
            optimizer.step, max_norm=own.max_norm, zero_grad=own.zero_grad, max_value=own.max_value
        )
    )


def from_torch(case: Case, work: Workload) -> Timer:
    name, options = torch_call(case)
    own = work.settings
    optimizer = getattr(schuss.torch, name)(
        torch_params(work),
        max_grad_norm=own.max_norm or None,
        state_format=own.state,
        rounding="stochastic" if own.stochastic else "master",
        **options,
    )
    return timer_of(optimizer.step)


def peers_of(case: Case, work: Workload) -> dict[str, Timer]:
    """PyTorch, where it has the rule and stores the same. The options are calls around its step."""
    name, options = torch_call(case)
    own = work.settings
    alike = own.weights == own.grads and own.weights in ("f32", "f64") and own.state == "f32"
    if not (alike and hasattr(torch.optim, name)):
        return {}
    params = torch_params(work)
    grads = [p.grad for p in params]
    averages = [p.clone() for p in params if own.average_decay]
    copies = [p.bfloat16() for p in params if own.copied]

    def around() -> None:
        if own.max_norm:
            torch.nn.utils.clip_grad_norm_(params, own.max_norm)
        if own.max_value:
            torch.nn.utils.clip_grad_value_(params, own.max_value)
        if own.zero_grad:
            torch._foreach_zero_(grads)
        for p in params if own.bounded else ():
            p.clamp_(-1, 1)
        if averages:
            torch._foreach_lerp_(averages, params, 1 - own.average_decay)
        if copies:
            torch._foreach_copy_(copies, params)

    def with_options(step: Timer, repeats: int) -> float:
        return step(repeats) + (timer_of(around)(repeats) if has_options else 0)

    has_options = any((own.max_norm, own.max_value, own.zero_grad, own.bounded, averages, copies))
    modes = modes_of(name, params, **options)
    if options.get("nesterov"):
        del modes["foreach"]  # It writes to the gradients, which all sides share.
    if work.bytes_held > CACHE_BYTES:
        # There the other modes are no faster, and each would hold a state of its own.
        best = "fused" if "fused" in modes else "loop"
        modes = {best: modes[best]}
    return {mode: partial(with_options, step) for mode, step in modes.items()}


def measure(case: Case, best_target: str) -> Result:
    library.choose_target(case.target.encode())
    schuss.set_target(case.target)
    work = Workload(rule_text(case), case.sizes, **case.settings)
    torch.set_num_threads(work.settings.threads)
    if case.face in ("C++", "C"):
        own = work.step if case.face == "C++" else work.step_from_c
    else:
        own = (from_numpy if case.face == "NumPy" else from_torch)(case, work)
    floors = {"floor": work.floor} if work.bytes_held > CACHE_BYTES else {}
    # PyTorch always runs on the best instruction set.
    peers = peers_of(case, work) if case.target == best_target else {}
    result = race({"schuss": own, **floors, **peers}, 5)
    return Result(
        case,
        result.seconds("schuss"),
        min(1, result.speedup(result.fastest([*floors, *peers]))) if floors else None,
        result.speedup(result.fastest(peers)) if peers else None,
    )


def start_table(title: str) -> None:
    header(title, "µs", "of floor", "against PyTorch")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --survey", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=108)
    parser.add_argument("--only", default="", help="times the cases whose line has this text")
    chosen = parser.parse_args()
    best = schuss.active_target()
    targets = [t for t in schuss.supported_targets() if t != "portable"] or [best]

    start_table(f"every case of seed {chosen.seed}")
    results = []
    for case in draw_cases(chosen.seed, chosen.cases, targets, len(os.sched_getaffinity(0))):
        if chosen.only in str(case):
            results.append(measure(case, best))
            results[-1].show()
    results.sort(key=lambda result: result.worst)
    for kind, compressed in (("uncompressed", False), ("compressed", True)):
        own = [result for result in results if result.compressed == compressed]
        start_table(f"the worst {kind}")
        for result in own[:10]:
            result.show()
        floors = [r.of_floor for r in own if r.of_floor is not None]
        peers = [r.over_peer for r in own if r.over_peer is not None]
        print(
            f"\nUnder 90% of the floor: {sum(ratio < 0.9 for ratio in floors)} of {len(floors)}. "
            f"Slower than PyTorch: {sum(ratio < 1 for ratio in peers)} of {len(peers)}."
        )


if __name__ == "__main__":
    main()
