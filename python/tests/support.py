import schuss
import torch

RULES = [rule.name for rule in schuss.all_rules()]


def parameters(dtype=torch.float32, shapes=((7, 40), (33,), ())):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]


def clones(params):
    return [p.detach().clone().requires_grad_() for p in params]


def set_gradients(params, step):
    """New tensors every time, as after zero_grad()."""
    generator = torch.Generator().manual_seed(100 + step)
    for p in params:
        dtype = torch.complex64 if p.is_complex() else torch.float32
        p.grad = torch.randn(p.shape, generator=generator, dtype=dtype).to(p.dtype)


def train(optimizer, first, last):
    params = [p for group in optimizer.param_groups for p in group["params"]]
    for step in range(first, last):
        set_gradients(params, step)
        if type(optimizer).__name__ == "SparseAdam":
            for p in params:
                p.grad = p.grad.relu().to_sparse() if p.ndim else None
        optimizer.step()
    return params


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=2e-5, atol=2e-6)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=False)
