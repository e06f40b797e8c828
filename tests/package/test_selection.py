"""Top-k and cutoffs in an `sw.op`. The examples are those of the docs, each beside plain PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from test_indices import assert_same_step, leaves
from torch.testing import assert_close

import stridewise as sw
from stridewise import ops

PAGE = (Path(__file__).resolve().parents[2] / "docs/selection.md").read_text("utf-8")
DOCS = {}
exec(re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1].replace('"cuda"', '"cpu"'), DOCS)


def test_ties_nan_and_another_axis(device):
    best = sw.op(lambda x: sw.top_k(x, np.int64(3)), axes=0)
    x = torch.tensor([[1, 0.0], [2, -0.0], [float("nan"), 0], [2, -1]])
    assert best(x.to(device))[1].T.tolist() == best(x.numpy())[1].T.tolist() == [[2, 1, 3], [0, 1, 2]]
    assert best(torch.tensor([4, -9, 7], device=device))[0].tolist() == [7, 4, -9]
    with pytest.raises(ValueError, match="top 3 of rows of 2"):
        best(x[:2].to(device))


def test_a_router_in_both_modes(device):
    logits, bias = leaves(device, (5, 8), (8,))
    weights, experts = DOCS["route"](logits, bias)
    assert_close(experts, (logits.sigmoid() + bias).topk(2).indices)
    scores = logits.sigmoid().gather(1, experts)
    assert_same_step(weights, scores / scores.sum(1, keepdim=True), [logits])
    assert torch.autograd.gradcheck(
        lambda *x: DOCS["route"](*x)[0], (logits, bias), check_forward_ad=True, fast_mode=True
    )


@sw.op
def best_and_mass(x):
    best, places = sw.top_k(x, 3)
    return best * best, places, sw.logsumexp(best)


def test_the_gradient_of_a_result_for_each_row(device):
    (x,) = leaves(device, (4, 7))
    (squares, _, mass), best = best_and_mass(x), x.topk(3).values
    assert_same_step(squares.sum(1) * mass, best.square().sum(1) * best.logsumexp(1), [x])


def test_vmap_and_compile(device):
    (x,) = leaves(device, (3, 6))
    squares = sw.op(lambda x: sw.top_k(x * x, 2)[0])
    assert_same_step(torch.vmap(squares, 1, 1)(x), x.square().topk(2, 0).values, [x])
    assert_same_step(torch.compile(squares, fullgraph=True, backend="aot_eager")(x), x.square().topk(2).values, [x])


def test_a_median_and_a_mask(device):
    (x,) = leaves(device, (4, 7))
    spread = sw.op(lambda x: sw.cutoff(x, 1, 4) - sw.mean(x))
    assert_same_step(spread(x), x.median(1).values - x.mean(1), [x])
    assert spread(np.array([1.0, 2, 9])) == -3
    assert sw.op(lambda x: sw.cutoff(x, float("inf"), float("inf")))(torch.arange(3.0, device=device)) == 0
    logits = torch.tensor([1.0, 6, 3, 0], device=device).log()
    assert DOCS["mask_top_p"](logits, 0.7).isfinite().tolist() == [False, True, True, False]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_the_sampler_on_cuda():
    logits = torch.tensor([1.0, 6, 3, 0], device="cuda").log().expand(3, 500, 4)
    tokens = ops.sample(logits, top_k=torch.tensor([[1], [2], [0]], device="cuda"))
    assert [each.unique().tolist() for each in tokens] == [[1], [1, 2], [0, 1, 2]]
    assert ops.sample(logits, top_p=0.7).unique().tolist() == [1, 2]


def test_infinite_logits_share_the_draws():
    logits = torch.tensor([0, torch.inf, 1, torch.inf], device="cuda" if torch.cuda.is_available() else "cpu")
    assert ops.sample(logits.expand(200, 4), top_p=0.3).unique().tolist() == [1, 3]


def test_the_kernels_compile_with_nvrtc():
    x = torch.empty(64, 256, dtype=torch.bfloat16, device="meta", requires_grad=True)
    kernels = [each.partition(":")[0] for each in DOCS["route"].explain(x, x[0].detach()).splitlines()]
    assert kernels == ["forward", "packed selection", "backward", "selection"]
    assert DOCS["mask_top_p"].explain(x.detach(), 0.9).startswith("packed selection")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: sw.top_k(x, 2)[0] * x, "uses all of x"),
        (lambda x: sw.top_k(x - sw.mean(x), 2), "before any reduction"),
        (lambda x: sw.top_k(x, 2)[0] + sw.top_k(-x, 2)[0], "one sw.top_k"),
        (lambda x, k: sw.top_k(x, k), "fixed when it is traced"),
        (lambda x: sw.top_k(x, 2049), "from 0 to 2048"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(sw.TracingError, match=message):
        sw.op(function)
