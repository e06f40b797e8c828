"""The example's operators on DTensors and under DDP, with ranks over gloo, against PyTorch on whole tensors."""

from functools import partial

import pytest
import torch
from torch import distributed
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn import functional
from torch.testing import assert_close

import stridewise_ops as ops
from stridewise.dtensor import register_sharding


def random(*shape):
    return torch.randn(shape, dtype=torch.float64)


def swiglu(gate, up):
    return functional.silu(gate) * up


def rms_norm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def amax(x, dim):
    return x.abs().amax(dim)


def check(mesh, ours, reference, inputs, placements, communicates=False):
    placements = [each if mesh.ndim > 1 else [each] for each in placements]
    shards = [distribute_tensor(x, mesh, each) for x, each in zip(inputs, placements, strict=True)]
    leaves, sharded_leaves = [[x.requires_grad_() for x in some if x.is_floating_point()] for some in (inputs, shards)]
    expected = reference(*inputs)
    weights = torch.randn_like(expected)
    with CommDebugMode() as forward:
        result = ours(*shards)
    sharded_weights = distribute_tensor(weights, mesh, result.placements)
    with CommDebugMode() as backward:
        gradients = torch.autograd.grad(result, sharded_leaves, sharded_weights)
    assert (forward.get_total_counts() + backward.get_total_counts() > 0) == communicates
    assert_close(result.full_tensor(), expected)
    assert_close([each.full_tensor() for each in gradients], list(torch.autograd.grad(expected, leaves, weights)))


def check_dtensors(mesh):
    def cross_entropy(logits, target):
        return functional.cross_entropy(logits, target, reduction="none")

    def snake(x, alpha):
        return x + torch.sin(alpha * x) ** 2 / alpha

    check(mesh, ops.swiglu, swiglu, [random(3, 5), random(3, 5)], [Shard(1)] * 2)
    check(mesh, ops.snake, snake, [random(4, 6, 3), random(6, 1)], [Shard(0), Replicate()])
    check(mesh, ops.snake, snake, [random(4, 6, 3), random(6, 1)], [Shard(1), Shard(0)])
    check(mesh, ops.rms_norm, rms_norm, [random(2, 5, 8), random(8)], [Shard(1), Replicate()])
    check(mesh, ops.rms_norm, rms_norm, [random(2, 5, 8), random(8)], [Shard(2), Shard(0)], communicates=True)
    for dim in range(3):  # only the axes differ, and DTensor caches what it chose
        for ours, reference in (ops.softmax, torch.softmax), (ops.amax, amax):
            formulas = partial(ours, dim=dim), partial(reference, dim=dim)
            check(mesh, *formulas, [random(3, 4, 6)], [Shard(2)], communicates=dim == 2)
    targets = torch.tensor([0, 7, -100, 3, 5])
    check(mesh, ops.cross_entropy, cross_entropy, [random(5, 8), targets], [Shard(0)] * 2)
    check(mesh, ops.cross_entropy, cross_entropy, [random(5, 8), targets], [Shard(1), Replicate()], communicates=True)

    # A shard would draw other bits, and one of the last axis would pair other elements.
    key = [torch.tensor(1), torch.tensor(2)]
    factors = ops.dropout(torch.ones(4, 6), 0.5, *key)
    dropouts = [lambda x, *key: ops.dropout(x, 0.5, *key), lambda x, *key: x * factors]
    check(mesh, *dropouts, [random(4, 6), *key], [Shard(0), Replicate(), Replicate()], communicates=True)
    rotations = [lambda x, one: ops.rotary(x, one, one), lambda x, one: x + torch.cat([-x[:, 4:], x[:, :4]], 1)]
    for axis in (0, 1):
        check(mesh, *rotations, [random(4, 8), torch.tensor(1)], [Shard(axis), Replicate()], communicates=axis == 1)


def check_transposed(mesh):
    def check_strides(x):
        assert x.to_local().stride() == torch.empty_permuted(x.to_local().shape, x.dim_order()).stride()

    def transposed(whole, placement):
        if placement == Partial():
            return DTensor.from_local(whole / 2, mesh, [placement]).permute(2, 0, 1).requires_grad_()
        return distribute_tensor(whole, mesh, [placement]).permute(2, 0, 1).requires_grad_()

    wholes = random(4, 6, 8), random(4, 6, 8)
    softmaxes = lambda x, y: ops.softmax(x, 0), lambda x, y: torch.softmax(x, 0)
    for ours, reference in (ops.swiglu, swiglu), softmaxes:
        expected = reference(*[each.permute(2, 0, 1) for each in wholes])
        for placements in (Shard(2), Shard(0)), (Partial(), Shard(1)), (Replicate(), Shard(1)):
            x, y = map(transposed, wholes, placements)
            result = ours(x, y)
            check_strides(result)
            assert_close(result.full_tensor(), expected)
            check_strides(torch.autograd.grad(result, x, torch.ones_like(result))[0])
    result = ops.softmax(transposed(wholes[0], Shard(2)), 0).permute(1, 2, 0).redistribute(mesh, [Replicate()])
    assert_close(result.view(-1).to_local(), torch.softmax(wholes[0], 2).view(-1))


def check_strided_shards(mesh):
    """FSDP2 cuts again the rows that tensor parallelism has cut."""
    rows, middle = [[_StridedShard(axis, split_factor=2), Shard(axis)] for axis in (0, 1)]
    whole = [Replicate()] * 2
    check(mesh, ops.swiglu, swiglu, [random(8, 6), random(8, 6)], [rows] * 2)
    check(mesh, ops.swiglu, swiglu, [random(3, 8, 6), random(8, 6)], [middle, rows])
    check(mesh, ops.swiglu, swiglu, [random(8, 6), random(8, 6)], [rows, [Shard(0)] * 2], communicates=True)
    check(mesh, ops.rms_norm, rms_norm, [random(8, 6), random(6)], [rows, whole])
    for dim in 0, 1:
        formulas = partial(ops.amax, dim=dim), partial(amax, dim=dim)
        check(mesh, *formulas, [random(3, 8, 6)], [middle], communicates=dim == 1)


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8))

    def forward(self, x):
        return ops.rms_norm(x, self.weight)


def check_ddp(rank):
    model, batches = Norm(), torch.randn(2, 5, 8)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(batches[rank]).sin().sum().backward()
    weight = model.weight.detach().requires_grad_()
    (functional.rms_norm(batches, [8], weight, 1e-6).sin().sum() / 2).backward()
    assert_close(model.weight.grad, weight.grad)


def run_rank(rank, ranks, store):
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    torch.manual_seed(0)
    names = ["swiglu", "snake", "rms_norm", "softmax", "cross_entropy", "amax", "dropout", "rotary"]
    register_sharding(*[getattr(torch.ops.stridewise_ops, name) for name in names])
    if ranks == 2:
        mesh = init_device_mesh("cpu", (2,))
        check_dtensors(mesh)
        check_transposed(mesh)
        check_ddp(rank)
    else:
        check_strided_shards(init_device_mesh("cpu", (2, 2)))
    distributed.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks(ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, [ranks, (tmp_path / "store").as_uri()], nprocs=ranks)
