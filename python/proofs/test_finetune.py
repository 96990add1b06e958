"""Fine-tunes distilgpt2 on Debian's fortunes through transformers' Trainer, with each optimizer."""

import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import schuss.torch
import torch
import transformers

MODEL, STEPS, BATCH, LENGTH = "distilbert/distilgpt2", 200, 2, 64
FORTUNES = Path("/usr/share/games/fortunes")


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_step_begin(self, *_, **__):
        self.start = time.perf_counter()

    def on_step_end(self, *_, **__):
        self.steps.append(time.perf_counter() - self.start)


def fine_tune(folder, schuss_options):
    """Each step's loss, the seconds of a step, and the peak bytes of the process."""
    text = (FORTUNES / "science").read_text().replace("\n%\n", "\n\n")
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"]
    windows = torch.tensor(tokens[: STEPS * BATCH * LENGTH]).view(-1, LENGTH)
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        # schuss clips inside its step.
        max_grad_norm=1 if schuss_options is None else 0,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    optimizer = None
    if schuss_options is not None:
        options = {"lr": arguments.learning_rate, "max_grad_norm": 1, **schuss_options}
        optimizer = schuss.torch.AdamW, options
    clock = Clock()
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(MODEL),
        arguments,
        train_dataset=[{"input_ids": window, "labels": window} for window in windows],
        optimizer_cls_and_kwargs=optimizer,
        callbacks=[clock],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return (
        losses,
        statistics.median(clock.steps),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    )


def test_the_loss_follows_pytorchs(tmp_path):
    curves = []
    print("\n| AdamW | loss, last 20 steps | furthest from PyTorch's | ms a step | peak GB |")
    print("| --- " * 5 + "|")
    for label, options in (
        ("PyTorch, fused", None),
        ("schuss", {}),
        ("schuss, `q8`", {"state_format": "q8"}),
    ):
        # A process for each, so that the peak is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            losses, seconds, peak = process.submit(fine_tune, str(tmp_path), options).result()
        curves.append(losses)
        gap = max(abs(a / b - 1) for a, b in zip(losses, curves[0], strict=True))
        last = statistics.mean(losses[-20:])
        print(f"| {label} | {last:.4f} | {gap:.4%} | {seconds * 1e3:.0f} | {peak / 1e9:.2f} |")
    reference, exact, compact = curves
    assert len(reference) == STEPS
    assert statistics.mean(reference[-20:]) < statistics.mean(reference[:20])
    assert exact == pytest.approx(reference, rel=1e-3)
    assert statistics.mean(compact[-20:]) == pytest.approx(
        statistics.mean(reference[-20:]), rel=0.01
    )
