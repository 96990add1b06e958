"""The safetensors package opens checkpoints, and finds what the manual says."""

import numpy as np
import schuss
import torch
from safetensors import safe_open


def test_an_optimizers_checkpoint(tmp_path):
    half, double = np.arange(3, dtype=np.float16), np.ones((3, 2))
    optimizer = schuss.Optimizer(schuss.Adam())
    optimizer.add("half", half, np.ones_like(half), state_format="q8")
    optimizer.add('a "name"', double, np.ones_like(double))
    optimizer.step()
    optimizer.save(tmp_path / "run", note="epoch 3")
    with safe_open(tmp_path / "run", "pt") as file:
        assert (
            file.metadata().items()
            >= {"schuss_version": "1", "note": "epoch 3", "step/half": "1"}.items()
        )
        assert torch.equal(file.get_tensor("params/half"), torch.from_numpy(half))
        assert file.get_tensor("state/exp_avg/half").shape == (1, 132)
        moment = file.get_tensor('state/exp_avg/a "name"')
        assert moment.tolist() == optimizer.state('a "name"')["exp_avg"].tolist()
