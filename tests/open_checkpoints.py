"""The safetensors package opens the stored checkpoints, and finds what the manual says."""

from pathlib import Path

from safetensors import safe_open

fixtures = Path(__file__).parent / "fixtures"

with safe_open(fixtures / "optimizer_v1.safetensors", "numpy") as file:
    assert file.metadata()["schuss_version"] == "1"
    assert file.metadata()["note"] == "epoch 3"
    assert file.get_tensor("params/table").shape == (3, 2)
    assert file.get_tensor("state/exp_avg/compact").shape == (2, 132)
    assert file.get_slice("params/compact").get_dtype() == "BF16"

with safe_open(fixtures / "minimize_v1.safetensors", "numpy") as file:
    losses = file.get_tensor("run/report/validation_losses")
    assert losses.min() == float(file.metadata()["run/best_loss"])
