"""`sw.optim.AdamW`, against PyTorch's."""

import copy
import pickle

import pytest
import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.testing import assert_close

import stridewise as sw

SETTINGS = {"lr": 0.05, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.2}


def some_parameters(device, dtype=torch.float64):
    """With one of rank 0, an empty one, a misaligned one, a sliced one and one with its channels last."""
    torch.manual_seed(1)
    made = [
        torch.randn(shape, dtype=dtype, device=device) for shape in [(5, 8), (), (0, 3), (34,), (6, 9), (2, 3, 2, 2)]
    ]
    made[3:] = made[3][1:], made[4][::2, 1:5], made[5].contiguous(memory_format=torch.channels_last)
    return [torch.nn.Parameter(each) for each in made]


def give_gradients(step, *models, scale=1):
    for parameters in models:
        torch.manual_seed(step)
        for k, each in enumerate(parameters):
            gradient = scale * torch.randn(each.shape, dtype=each.dtype, device=each.device)
            each.grad = None if (step + k) % 4 == 0 else gradient  # so that their counts of steps differ


def groups_of(parameters):
    return [{"params": parameters[:4]}, {"params": parameters[4:], "lr": 0.01, "betas": (0.0, 0.5), "maximize": True}]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.complex128])
def test_steps_as_pytorch_does(device, dtype):
    ours, theirs = some_parameters(device, dtype), some_parameters(device, dtype)
    optimizers = sw.optim.AdamW(groups_of(ours), **SETTINGS), torch.optim.AdamW(groups_of(theirs), **SETTINGS)
    schedules = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in optimizers]
    for step in range(4):
        give_gradients(step, ours, theirs)
        for each in (*optimizers, *schedules):
            each.step()
    tolerance = 1e-5 if dtype == torch.float32 else 1e-13
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    assert_close(*(each.state_dict()["state"] for each in optimizers), check_device=False)


@pytest.mark.parametrize("limit", [0.5, 1e3])
def test_clips_and_leaves_the_gradients(device, limit):
    ours, theirs = some_parameters(device), some_parameters(device)
    optimizer = sw.optim.AdamW(groups_of(ours), **SETTINGS, max_grad_norm=limit)
    reference = torch.optim.AdamW(groups_of(theirs), **SETTINGS)
    for step in range(2):
        give_gradients(step, ours, theirs)
        before = [copy.deepcopy(each.grad) for each in ours]
        norm = torch.nn.utils.clip_grad_norm_(theirs, limit)
        optimizer.step(), reference.step()
        assert_close([optimizer.grad_norm, ours, [each.grad for each in ours]], [norm, theirs, before])


def test_a_norm_past_float16_and_a_second_moment_under_it(device):
    large, small = (torch.nn.Parameter(torch.zeros(64, dtype=torch.float16, device=device)) for _ in range(2))
    large.grad, small.grad = torch.full_like(large, 3e4), torch.full_like(small, 1e-3)
    clipping, plain = sw.optim.AdamW([large], max_grad_norm=8), sw.optim.AdamW([small])
    clipping.step(), plain.step()
    small.grad.zero_()
    plain.step()
    assert_close(clipping.grad_norm.cpu(), torch.tensor(2.4e5))
    assert_close(large, torch.full_like(large, -1e-3))
    assert -0.003 < small[0] < -0.0015  # where a second moment of 0 would give -47


def test_launches_do_not_grow_with_the_parameters(device, passes):
    parameters = [torch.nn.Parameter(torch.ones(k + 2, 8, device=device)) for k in range(20)]
    for each in parameters:
        each.grad = torch.ones_like(each)
    sw.optim.AdamW(parameters, max_grad_norm=1).step()
    assert len(passes) == 2


def test_exchanges_its_state_with_pytorch(device):
    mixed, theirs = some_parameters(device), some_parameters(device)
    reference, state = torch.optim.AdamW(theirs, **SETTINGS), None
    for step, kind in enumerate([sw.optim.AdamW, torch.optim.AdamW] * 2):
        optimizer = kind(mixed) if state else kind(mixed, **SETTINGS)
        if state:
            optimizer.load_state_dict(pickle.loads(state))
        give_gradients(step, mixed, theirs)
        optimizer.step(), reference.step()
        state = pickle.dumps(optimizer.state_dict())
    assert_close(mixed, theirs)


def test_its_own_settings_outlast_a_copy_and_pytorchs_state():
    parameters = some_parameters("cpu")
    optimizer = copy.deepcopy(sw.optim.AdamW(parameters, max_grad_norm=2, stochastic_rounding=True))
    optimizer.load_state_dict(torch.optim.AdamW(parameters).state_dict())
    assert optimizer.max_grad_norm == 2 and optimizer.param_groups[0]["stochastic_rounding"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("start", [1.0, -1.75, 2.0**-20])
def test_stochastic_rounding_keeps_small_steps(device, dtype, start):
    """Each step is a tenth of the distance to the next number below."""
    start_as = torch.tensor(start, dtype=dtype)
    unit = start - torch.nextafter(start_as, start_as - 4).item()

    def stepped(is_stochastic):
        x = torch.full((64, 64, 2, 2), start, dtype=dtype, device=device).to(memory_format=torch.channels_last)
        x.grad = torch.ones_like(x)
        optimizer = sw.optim.AdamW([x], unit / 10, (0, 0), weight_decay=0, stochastic_rounding=is_stochastic)
        optimizer.step()
        once = (start - x.double()) / unit
        optimizer.step()
        return once, (start - x.double()) / unit

    once, twice = stepped(True)
    assert once.unique().tolist() == [0, 1]
    assert abs(once.mean() - 0.1) < 0.01 and abs(twice.mean() - 0.2) < 0.015
    assert abs((twice == 2).double().mean() - 0.01) < 0.004  # the steps are independent
    assert torch.equal(twice, stepped(True)[1])
    assert not stepped(False)[1].any()


def test_stochastic_rounding_lets_a_second_moment_decay(device):
    x = torch.zeros(1 << 14, dtype=torch.bfloat16, device=device)
    x.grad = torch.zeros_like(x)
    optimizer = sw.optim.AdamW([x], stochastic_rounding=True)
    optimizer.step()
    second = optimizer.state[x]["exp_avg_sq"].fill_(1.5)
    optimizer.step()
    assert abs(second.double().mean() - 1.5 * 0.999) < 1e-4


def test_a_closure_and_a_rate_in_a_tensor(device):
    x = torch.nn.Parameter(torch.ones(3, device=device))
    optimizer = sw.optim.AdamW([x], torch.tensor([0.25], device=device), weight_decay=0)
    assert optimizer.step(lambda: x.sum().backward() or 7) == 7
    assert_close(x, torch.full_like(x, 0.75))


def test_a_replayed_graph_takes_further_steps(gpu):
    ours, theirs = some_parameters(gpu), some_parameters(gpu)
    give_gradients(1, ours, theirs)
    rate, graph = torch.tensor(0.1, dtype=torch.float64, device=gpu), torch.cuda.CUDAGraph()
    optimizer, reference = sw.optim.AdamW(ours, rate, max_grad_norm=1e3), torch.optim.AdamW(theirs, 0.1)
    optimizer.step(), reference.step()
    with torch.cuda.graph(graph):
        optimizer.step()
    for each in 0.2, 0.3:
        reference.param_groups[0]["lr"] = each
        rate.fill_(each)
        graph.replay(), reference.step()
    assert_close(ours, theirs)


def test_it_takes_pytorch_s_other_settings():
    ours, theirs = some_parameters("cpu"), some_parameters("cpu")
    settings = {**SETTINGS, "weight_decay": torch.tensor(0.25), "amsgrad": False, "foreach": False, "fused": False}
    give_gradients(1, ours, theirs)
    sw.optim.AdamW(ours, **settings).step()
    torch.optim.AdamW(theirs, **settings).step()
    assert_close(ours, theirs, rtol=1e-6, atol=1e-6)


def test_it_refuses_to_clip_by_a_part_of_the_norm(tmp_path):
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(ValueError, match="all the gradients together"):
        sw.optim.AdamW([{"params": layer.parameters(), "max_grad_norm": 1}])
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with pytest.raises(ValueError, match="all the gradients together"):
            ZeroRedundancyOptimizer(layer.parameters(), sw.optim.AdamW, max_grad_norm=1)
        sharded = FullyShardedDataParallel(layer, device_id=torch.device("cpu"))
        sharded(torch.ones(2)).sum().backward()
        with pytest.raises(ValueError, match="this rank's shards"):
            sw.optim.AdamW(sharded.parameters(), max_grad_norm=1).step()
    finally:
        torch.distributed.destroy_process_group()


def test_preparing_takes_no_real_step():
    parameters, before = some_parameters("cpu"), some_parameters("cpu")
    give_gradients(1, parameters)
    with pytest.raises(ValueError, match="meta device"):
        sw.prepare(90, sw.optim.AdamW(parameters).step)
    assert_close(parameters, before)


def test_refusals():
    parameters = some_parameters("cpu")
    for wrong in {"lr": -1}, {"eps": float("nan")}, {"betas": (0.9, 1)}, {"max_grad_norm": 0}, {"amsgrad": 1}:
        with pytest.raises(ValueError, match=next(iter(wrong))):
            sw.optim.AdamW(parameters, **wrong)
    optimizer, before = sw.optim.AdamW(parameters), copy.deepcopy(parameters)
    with pytest.raises(ValueError, match="amsgrad"):
        optimizer.load_state_dict(torch.optim.AdamW(parameters, amsgrad=True).state_dict())
    with pytest.raises(ValueError, match="Adam's"):
        optimizer.load_state_dict(torch.optim.Adam(parameters, weight_decay=0.1).state_dict())
    parameters[0].grad, parameters[3].grad = torch.ones_like(parameters[0]), parameters[3].detach().to_sparse()
    with pytest.raises(TypeError, match="sparse"):
        optimizer.step()
    assert_close(parameters, before)
