"""The Python of the README and of the docs runs as it stands; without a GPU, all that needs none does."""

import re
from pathlib import Path

import torch
from torch.nn import functional
from torch.testing import assert_close

ROOT = Path(__file__).resolve().parents[2]


def run(page, device, count=None):
    names = {}
    for block in re.findall("```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[:count]:
        if device == "cuda" or not block.startswith("# Needs NVRTC"):
            exec(block.replace('"cuda"', repr(device)), names)
    return names


def test_the_readme(device):
    x = run("README.md", device, count=1)["x"]
    exact = x.detach().double().requires_grad_()
    functional.rms_norm(exact, [512], eps=1e-6).sum().backward()
    assert_close(x.grad, exact.grad.bfloat16())


def test_the_manual(device):
    names = run("docs/python.md", device)
    logits, teacher = torch.randn(2, 4, 9, device=device)
    target = torch.tensor([3, -100, 0, 8], device=device)
    expected = functional.cross_entropy(logits, target, reduction="none")
    assert_close(names["cross_entropy"](logits, target[:, None]), expected)
    expected = functional.kl_div(logits.log_softmax(-1), teacher.softmax(-1), reduction="none").sum(-1)
    assert_close(names["kl"](logits, teacher), expected)
    assert names["cross_entropy"](logits, target.new_tensor([[9], [-1], [0], [-100]])).isnan().tolist() == [1, 1, 0, 0]
    masked = [functional.pad(each, (0, 1), value=-torch.inf).requires_grad_() for each in (logits, teacher)]
    for student in masked[0], functional.pad(logits, (0, 1)).requires_grad_():
        divergence = names["kl"](student, masked[1])
        assert_close(divergence, expected + student.logsumexp(-1) - logits.logsumexp(-1))
        assert_close(torch.autograd.grad(divergence.sum(), student)[0], student.softmax(-1) - masked[1].softmax(-1))
    assert_close(names["centered"](logits[..., None, None]), (logits - logits.mean(0))[..., None, None])
    assert_close(names["weight"].detach(), 1 - 0.1 * names["velocities"][0])
    images, running_mean = logits[..., None, None], torch.zeros(9, 1, 1, device=device)
    assert_close(names["normalize"](images, running_mean), functional.batch_norm(images, None, None, training=True))
    assert_close(running_mean.flatten(), 0.1 * logits.mean(0))
    assert_close(names["swiglu"](logits[:, :8]), functional.silu(logits[:, :4]) * logits[:, 4:8])


def test_the_formats(device):
    names = run("docs/formats.md", device)
    assert_close(names["y"].float().square().mean(1), torch.ones(8, device=device), rtol=0.05, atol=0)
    assert_close(names["x"].grad, torch.ones_like(names["x"]))
