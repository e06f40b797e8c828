"""Gathers, scatters and segments in an `sw.op`. The examples are those of the docs, each beside plain PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import stridewise as sw

PAGE = (Path(__file__).resolve().parents[2] / "docs/indices.md").read_text("utf-8")
CODE = re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1]
DOCS = {}
exec(CODE.replace('"cuda"', '"cpu"'), DOCS)


def leaves(device, *shapes):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]


def assert_same_step(ours, reference, inputs):
    assert_close(ours, reference)
    rate = torch.randn_like(reference)
    assert_close(torch.autograd.grad(ours, inputs, rate), torch.autograd.grad(reference, inputs, rate))


def test_the_page_runs(device):
    names = {}
    exec(CODE.replace('"cuda"', repr(device)), names)
    assert_close(names["table"].grad[[5, 7, 9, 0], 0].cpu(), torch.tensor([5 / 6, 1 / 2, 1 / 3, 0]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_embedding_and_its_gradient(dtype, device):
    (table,) = leaves(device, (6, 4))
    ids = torch.tensor([[5, 0, 5], [-1, 2, 5]], dtype=dtype, device=device)
    expected = functional.embedding(ids.clamp(min=0), table) * (ids >= 0)[..., None] * 3
    assert_same_step(DOCS["embed"](table, ids, 3.0), expected, [table])


def test_rotary_into_an_fp8_cache(device):
    keys, cos, sin = torch.randn(3, 2, 8, device=device), *torch.randn(2, 5, 4, device=device)
    slots, positions = torch.tensor([6, 0, 3], device=device), torch.tensor([[4], [4], [1]], device=device)
    expected = torch.ones(7, 2, 8, device=device)
    cache = expected.to(torch.float8_e4m3fn)
    DOCS["rotate_into"](cache, slots, keys, cos, sin, positions)
    (a, b), c, s = keys.chunk(2, -1), cos[positions], sin[positions]
    expected[slots] = torch.cat([a * c - b * s, a * s + b * c], -1)
    assert_close(cache.float(), expected.to(cache.dtype).float())


def test_a_mixture_of_experts(device):
    x, weights = leaves(device, (5, 4), (5, 2, 1))
    experts = torch.tensor([[2, 0], [1, 2], [0, 1], [2, 1], [2, 0]], device=device)
    order = experts.flatten().argsort(stable=True)
    rows = DOCS["embed"](x, order // 2) * (1 + experts.flatten()[order, None])
    expected = (x[:, None] * (1 + experts[..., None]) * weights).sum(1)
    assert_same_step(DOCS["combine"](rows, order.argsort().view(5, 2), weights), expected, [x, weights])


def test_mean_pooling(device):
    (tokens,) = leaves(device, (7, 3))
    expected = torch.stack([tokens[1:3].mean(0), 0 * tokens[0], tokens[3:6].mean(0)])
    assert_same_step(DOCS["mean_pool"](tokens, torch.tensor([1, 3, 3, 6], device=device)), expected, [tokens])


def test_graph_attention(device):
    inputs = values, of_source, of_target = leaves(device, (4, 2, 3), (4, 2, 1), (4, 2, 1))
    edges = torch.tensor([[0, 1, 1, 1], [0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 1]], device=device).bool()
    targets, sources = edges.nonzero().T
    scores = functional.leaky_relu(of_target[:, None] + of_source, 0.2).exp() * edges[..., None, None]
    expected = (scores * values).sum(1) / scores.sum(1).clamp(min=1e-30)
    offsets = functional.pad(edges.sum(1).cumsum(0), (1, 0))
    assert_same_step(DOCS["attend"](*inputs, sources, targets, offsets), expected, inputs)


def test_both_modes_and_second_derivatives(device):
    @sw.op(axes=0)
    def spread(x, gain, offsets: sw.Segments):
        return sw.exp(x - sw.logsumexp(x)) * gain

    ids, offsets = torch.tensor([2, 0, 2], device=device), torch.tensor([0, 2, 3], device=device)
    cubed = sw.op(lambda table, ids, gain: table[ids] ** 3 * gain)
    for function in (lambda x, gain: cubed(x, ids, gain), lambda x, gain: spread(x, gain, offsets)):
        inputs = leaves(device, (3, 2), (2,))
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@sw.op
def store(table, ids, x):
    table[sw.padded(ids)] = x
    return x + 1


def test_the_last_id_wins(device):
    table, x = torch.zeros(3, 1, device=device), torch.arange(1.0, 5, device=device)[:, None]
    assert_close(store(table, torch.tensor([2, -1, 0, 2], device=device), x), x + 1)
    assert table.flatten().tolist() == [3, 0, 4]


def test_a_scatters_derivatives(device):
    ids = torch.tensor([2, -1, 0, 2], device=device)

    def ours(table, x):
        written = table * 3
        return store(written, ids, x * x), written

    def reference(table, x):
        return x * x + 1, torch.stack([x[2] * x[2], table[1] * 3, x[3] * x[3]])

    inputs = leaves(device, (3, 2), (4, 2))
    assert_close(ours(*inputs), reference(*inputs))
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, inputs)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same_step(torch.cat(compiled(*inputs)), torch.cat(reference(*inputs)), inputs)


def test_a_permutation_trains_and_keeps_its_rounding(device):
    @sw.op
    def permute(rows, places, tokens):
        rows[sw.unique(places)] = sw.cast(tokens, torch.bfloat16)

    tokens = torch.randn(3, 1, 8, device=device, requires_grad=True)
    places, rate = torch.randperm(6, device=device).view(3, 2), torch.randn(6, 8, device=device)
    rows, untrained = torch.zeros(6, 8, device=device), torch.zeros(6, 8, device=device)
    permute(rows, places, tokens)
    permute(untrained, places, tokens.detach())
    assert_close(rows[places], tokens.bfloat16().float().expand(3, 2, 8), rtol=0, atol=0)
    assert_close(untrained, rows, rtol=0, atol=0)
    assert_close(torch.autograd.grad(rows, tokens, rate)[0], rate[places].sum(1, keepdim=True), rtol=0.01, atol=0.02)


def test_sums_and_their_derivatives(device):
    ids = torch.tensor([[2, -1], [0, 2]], device=device)

    def ours(table, x, weights):
        sums = table * 3
        DOCS["weighted_sums"](sums, ids, x, weights)
        return sums

    def reference(table, x, weights):
        terms = x * weights
        return torch.stack([terms[1, 0], 0 * table[1], terms[0, 0] + terms[1, 1]])

    inputs = leaves(device, (3, 2), (2, 2, 2), (2, 1))
    assert_close(ours(*(each.detach() for each in inputs)), reference(*inputs))
    assert_same_step(ours(*inputs), reference(*inputs), inputs)
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, inputs)
    assert_same_step(torch.compile(ours, fullgraph=True, backend="aot_eager")(*inputs), reference(*inputs), inputs)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_only_a_sum_is_rounded(requires_grad, device):
    sums = torch.ones(2, dtype=torch.bfloat16, device=device)
    terms = torch.tensor([257.0, -256], device=device, requires_grad=requires_grad)
    DOCS["weighted_sums"](sums, torch.tensor([1, 1], device=device), terms, terms.new_ones(()))
    assert sums.tolist() == [0, 1]


def test_counting_ids(device):
    counts, ids = torch.full([4], 9, device=device), torch.tensor([3, 0, 3, -1], device=device)
    one = ids.new_ones(())
    DOCS["weighted_sums"](counts, ids, one.expand(4), one)
    assert counts.tolist() == [1, 0, 0, 2]
    DOCS["weighted_sums"](counts, ids[:0], one.expand(0), one)
    assert counts.tolist() == [0, 0, 0, 0]


def test_a_value_broadcasts_to_the_rows(device):
    @sw.op
    def clear(table, ids):
        table[ids] = 0.0

    table = torch.ones(3, 2, device=device)
    clear(table, torch.tensor([2, 0], device=device))
    assert store(table, torch.tensor([0], device=device), table.new_full((), 5)).tolist() == [[6, 6]]
    assert table.tolist() == [[5, 5], [1, 1], [0, 0]]


def test_nothing_but_empty_segments_and_padding(device):
    (x,) = leaves(device, (3, 2))
    assert_same_step(DOCS["mean_pool"](x, torch.tensor([0, 0], device=device)), 0 * x[:1], [x])
    assert_same_step(DOCS["embed"](x[:0], torch.tensor([-1], device=device)), 0 * x[:1], [x])


def test_numpy():
    table = np.zeros((3, 2))
    store(table, np.array([2, 2, -1]), np.arange(6.0).reshape(3, 2))
    assert DOCS["embed"](table, np.array([2, -1, 0])).tolist() == [[2, 3], [0, 0], [0, 0]]
    assert DOCS["mean_pool"](table, np.array([0, 0, 3]))[:, 1].tolist() == [0, 1]
    DOCS["weighted_sums"](table, np.array([1, -1, 1]), np.arange(6.0).reshape(3, 2), np.array(2.0))
    assert table.tolist() == [[0, 0], [8, 12], [0, 0]]
    with pytest.raises(IndexError, match=r"sw\.padded"):
        sw.op(lambda table, ids: table[ids])(table, np.array([-1]))


def test_compiled(device):
    (table,), ids = leaves(device, (6, 4)), torch.tensor([5, 0, 5], device=device)
    offsets = torch.tensor([0, 1, 3], device=device)

    def step(table, ids, offsets, cache):
        rows = DOCS["embed"](table, ids)
        store(cache, ids, rows.detach())
        return DOCS["mean_pool"](rows, offsets)

    cache = torch.zeros_like(table)
    pooled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")(table, ids, offsets, cache)
    assert_same_step(pooled, torch.stack([table[5], (table[0] + table[5]) / 2]), [table])
    assert_close(cache, torch.zeros_like(table).index_copy(0, ids[:2], table.detach()[ids[:2]]))


def test_the_kernels_compile_with_nvrtc():
    def like(*shape, dtype=torch.bfloat16, requires_grad=False):
        return torch.empty(shape, dtype=dtype, device="meta", requires_grad=requires_grad)

    def kernels(text):
        return list(dict.fromkeys(each.partition(":")[0] for each in text.splitlines() if "scratch" not in each))

    x, ids = like(4096, 256, requires_grad=True), like(4096, dtype=torch.int32)
    assert kernels(DOCS["embed"].explain(x, ids)) == ["forward", "packed", "backward", "ids", "packed segments"]
    assert kernels(store.explain(like(9, 256), ids, x.detach())) == ["ids", "packed"]
    assert kernels(DOCS["weighted_sums"].explain(like(9, 256), ids, x.detach(), like())) == ["ids", "packed segments"]
    assert "packed segments" in kernels(DOCS["mean_pool"].explain(x.detach(), ids[:9]))


def test_an_index_counts_the_axes_of_the_rows_that_are_written(device):
    @sw.op
    def number(table, ids, row):
        table[ids] = row + sw.index(0)

    table = torch.zeros(3, 4, device=device)
    number(table, torch.tensor([2, 0, 1], device=device), torch.zeros(4, device=device))
    assert table.tolist() == [[1] * 4, [2] * 4, [0] * 4]


@sw.op
def doubled(x, sums):
    sums[...] = sw.total(x * x)
    return 2 * x


@pytest.mark.parametrize("shape", [(8,), (5, 1), (3, 1, 8), (), (3, 5, 8)])
def test_a_total_sums_over_the_axes_that_it_broadcasts_along(device, passes, shape):
    (x,) = leaves(device, (3, 5, 8))
    expected = x.detach().square().sum_to_size(shape)
    sums = [torch.full(shape, torch.nan, dtype=x.dtype, device=device) for _ in range(2)]
    assert_close(doubled(x.detach(), sums[0]), 2 * x)
    assert len(passes) == 1
    assert_same_step(doubled(x, sums[1]), 2 * x, [x])
    assert_close(sums, [expected] * 2)
    on_cpu = np.zeros(shape)
    doubled(x.detach().cpu().numpy(), on_cpu)
    assert_close(torch.from_numpy(on_cpu), expected.cpu())


def test_totals_beside_rows_in_lists_and_when_compiled(device):
    counts = torch.full((6,), 9, device=device)
    x = torch.randn(40, 6, device=device)
    assert_close(DOCS["probabilities"](x, loads := torch.empty(6, device=device), counts), x.softmax(1))
    assert_close([loads, counts], [x.softmax(1).sum(0), x.argmax(1).bincount(minlength=6)])

    sums = list(torch.empty(3, device=device))
    doubled([x, x[0], x[:0]], sums)
    assert_close(sums, [each.square().sum() for each in (x, x[0], x[:0])])
    torch.compile(doubled, fullgraph=True, backend="aot_eager")(x, loads)
    assert_close(loads, x.square().sum(0))


def test_a_total_and_a_plain_reduction_take_one_pass():
    x = torch.empty(4096, 8, 256, device="meta")
    assert doubled.explain(x, x[0, 0]).count("shape [32768, 256]") == 1
    assert DOCS["combine"].explain(x[:, 0], torch.zeros(512, 8, dtype=torch.int64), x[:512, :, :1]).count("\n") == 1


def add_total(x, sums):
    sums[...] = sw.total(x * sums)


def total_by_ids(x, sums, ids):
    sums[ids] = sw.total(x)


def add_rows(table, ids, x):
    table[ids] += x


def sum_pairs(table, ids, x):
    table[sw.summed(ids)] = sw.from_pairs(x, x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sw.op(lambda table, ids: table[ids + 1]), "indexes by, what is no array parameter"),
        (lambda: sw.op(lambda table, a, b: table[a] + table[b]), "can be passed twice"),
        (lambda: sw.op(add_rows), "to add by ids, sum into a second array"),
        (lambda: sw.op(lambda table, ids: table[sw.summed(ids)]), "is for an assignment"),
        (lambda: sw.op(lambda x: sw.total(x)), "can only be assigned"),
        (lambda: sw.op(lambda x: 2 * sw.total(x)), "can only be assigned"),
        (lambda: sw.op(add_total), "reads sums, which sw.total replaces"),
        (lambda: sw.op(total_by_ids), "to sum by ids"),
        (lambda: doubled(torch.ones(4), torch.ones(2, 4)), "does not broadcast to its terms"),
        (lambda: doubled(torch.ones(4), torch.ones(4, dtype=torch.int32)), "is assigned a float"),
        (lambda: sw.op(sum_pairs), "pairs cannot be summed"),
        (lambda: DOCS["weighted_sums"](torch.ones(3), torch.tensor([0, 1]), *torch.ones(2)), "expand one of them"),
        (lambda: DOCS["weighted_sums"](torch.ones(3), torch.tensor([3]), *torch.ones(2, 1)), "out of range"),
        (lambda: sw.op(lambda x: sw.quantized(x, sw.mxfp8)[0] * 2), "can only be returned or assigned"),
        (lambda: DOCS["embed"](torch.ones(3), torch.tensor([3])), "out of range for a table of 3 rows"),
        (lambda: DOCS["embed"](torch.ones(3), torch.ones(2)), "expected int32 or int64"),
        (lambda: DOCS["embed"](torch.ones(()), torch.tensor(0)), "has rank 0"),
        (lambda: store(torch.ones(3), torch.tensor([0]), torch.ones(2)), r"shape \(1,\) through its ids"),
        (lambda: store(torch.ones(3, requires_grad=True), torch.tensor([0]), torch.ones(1)), "requires a gradient"),
        (lambda: store(torch.ones(3), torch.tensor([3]), torch.ones(1)), "out of"),
        (lambda: DOCS["mean_pool"](torch.ones(3), torch.tensor([0, 4])), "do not rise from 0 to 3"),
        (lambda: DOCS["mean_pool"](torch.ones(3), torch.tensor([[0, 3]])), r"n \+ 1 offsets"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError), match=message):
        mistake()
