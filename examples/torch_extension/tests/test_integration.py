"""opcheck, torch.compile, streams, graphs and errors."""

from functools import partial

import pytest
import torch
from cases import every_case
from torch.testing import assert_close

import stridewise_ops as ops

CALLS = {
    "square": lambda x: (x,),
    "square_": lambda x: (x.detach(),),
    "add_one": lambda x: (x,),
    "scale": lambda x: (x, torch.tensor(2.0, requires_grad=True)),
    "swiglu": lambda x: (x, x.detach().contiguous()),
    "snake": lambda x: (x, x.new_ones(4, 1).requires_grad_()),
    "dropout": lambda x: (x, torch.tensor(1), torch.tensor(2), 0.5),
    "random_dropout": lambda x: (x, 0.0),
    "rotary": lambda x: (x, x.new_ones(8), x.detach().contiguous()),
    "softmax": lambda x: (x, [0]),
    "rms_norm": lambda x: (x, x.new_ones(8).requires_grad_(), 0.5),
    "layer_norm": lambda x: (x, x.new_ones(8).requires_grad_(), x.new_ones(8, dtype=torch.float64)),
    "cross_entropy": lambda x: (x, torch.arange(4, device=x.device)),
    "amax": lambda x: (x,),
    "saturated_cast": lambda x: (x.detach(), torch.tensor(2.0)),
    "dynamic_scaled_quant": lambda x: (x.detach(), [1]),
}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name, device):
    x = torch.randn(8, 4, device=device).T.requires_grad_()  # strides (1, 4)
    results = torch.library.opcheck(getattr(torch.ops.stridewise_ops, name).default, CALLS[name](x))
    assert set(results.values()) == {"SUCCESS"}


@every_case
def test_one_compile_serves_every_shape(case, device):
    # On the CPU Inductor would spend its time in a C++ compiler, so only the next test uses it there.
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled = torch.compile(case.ours, fullgraph=True, dynamic=True, backend=backend)
    for shape, stance in [
        ((5, 6, 7), "default"),
        ((3, 9, 32), "fail_on_recompile"),
        ((11, 2, 13), "fail_on_recompile"),
    ]:
        inputs = case.inputs(shape, device)
        with torch.compiler.set_stance(stance):
            results = [f(*inputs) for f in (compiled, case.reference)]
        assert_close(*results)
        assert_close(*[torch.autograd.grad(each.sin().sum(), inputs) for each in results])


def test_sizes_that_depend_on_data(device):
    def loss(x, weight, target, norm, cross_entropy):
        kept = target >= 0
        return cross_entropy(norm(x[kept], weight), target[kept]).sum()

    x, weight = torch.randn(6, 8, device=device, requires_grad=True), torch.randn(8, device=device)
    target = torch.tensor([1, -1, 3, 0, -1, 7], device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        ours = torch.compile(loss, fullgraph=True, backend="aot_eager")(
            x, weight, target, ops.rms_norm, ops.cross_entropy
        )
    functional = torch.nn.functional
    theirs = loss(
        x,
        weight,
        target,
        lambda x, w: functional.rms_norm(x, [8], w, 1e-6),
        partial(functional.cross_entropy, reduction="none"),
    )
    assert_close(*[(each, torch.autograd.grad(each, x)) for each in (ours, theirs)])


def test_inductor_agrees_on_strides_and_sees_a_write(device):
    def block(x, weight, written):
        ops.square_(written)
        return ops.softmax(ops.rms_norm(x, weight))

    x = torch.randn(8, 4, device=device).T.requires_grad_()
    weight = torch.randn(8, device=device, requires_grad=True)
    outcomes = []
    for f in (block, torch.compile(block, fullgraph=True)):
        written = torch.arange(4.0, device=device)
        result = f(x, weight, written)
        outcomes.append((result, written, torch.autograd.grad(result, (x, weight), x.detach())))
    assert_close(*outcomes, check_stride=True)
    assert outcomes[1][1].tolist() == [0, 1, 4, 9]


def test_inductor_differentiates_a_write_to_its_input_at_the_old_values(device):
    leaf = torch.arange(4.0, device=device, requires_grad=True)
    written = leaf * 1
    torch.compile(lambda x: ops.square_(x), fullgraph=True)(written)
    assert written.tolist() == [0, 1, 4, 9]
    assert torch.autograd.grad(written.sum(), leaf)[0].tolist() == [0, 2, 4, 6]


def test_deterministic_mode_adds_no_pass(device):
    x = torch.randn(64, 32, device=device).bfloat16().requires_grad_()
    weight, rate = torch.randn(32, device=device).half(), torch.ones_like(x)
    torch.use_deterministic_algorithms(True)
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            torch.autograd.grad(ops.rms_norm(ops.square(x), weight), x, rate)
    finally:
        torch.use_deterministic_algorithms(False)
    names = {each.name for each in profile.events()}
    assert "stridewise_ops::_rms_norm_backward" in names
    assert "aten::fill_" not in names


def test_inference_mode(device):
    with torch.inference_mode():
        x = torch.full([2, 4], 3.0, device=device)
        assert ops.amax(ops.softmax(ops.square_(x))).item() == 0.25
        assert x[0, 0].item() == 9


def test_the_current_stream(cuda):
    x = torch.zeros(1 << 20, device=cuda)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        assert ops.amax(ops.square(x)).item() == 9


def test_graphs_of_several_sizes_replay(cuda):
    def step(x, weight):
        loss = ops.amax(ops.scale(ops.rms_norm(x + 1, weight), torch.tensor(2.0)))  # amax splits its reduction
        return loss.detach(), torch.autograd.grad(loss, weight)[0]

    captures = []
    for rows in (64, 4096):
        x, weight = torch.empty(rows, 1024, device=cuda), torch.randn(1024, device=cuda, requires_grad=True)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captures.append((graph, x, weight, step(x, weight)))
    for graph, x, weight, results in captures:
        x.normal_()
        graph.replay()
        assert_close(results, step(x, weight), rtol=0, atol=0)


def test_mixed_devices_are_named(device):
    other = "cpu" if device.type == "cuda" else "meta"
    with pytest.raises(RuntimeError, match=rf"swiglu\(\): up is on {other}, but gate is on {device.type}"):
        ops.swiglu(torch.ones(3, device=device), torch.ones(3, device=other))


@pytest.mark.filterwarnings("ignore:.*(nested tensors|Sparse CSR)")
def test_bad_arguments_are_named(device):
    x = torch.ones(2, 3, device=device)
    refusals = [
        (lambda: ops.swiglu(x, x.to_sparse()), r"swiglu\(\): up has the layout Sparse"),
        (lambda: ops.softmax(x.to_sparse_csr()), r"softmax\(\): x has the layout SparseCsr"),
        (lambda: ops.square_(x.to_sparse()), r"square\(\): x has the layout Sparse"),
        (lambda: ops.swiglu(x, torch.nested.nested_tensor([x, x[:1]])), r"swiglu\(\): up is a nested tensor"),
        (lambda: ops.square(torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)), "x is a nested tensor"),
        (lambda: ops.square(x.int()), r"square\(\): x makes the dtype int32; expected one of float16, bfloat16"),
        (lambda: ops.swiglu(x, x.cfloat()), r"swiglu\(\): up makes the dtype complex64"),
        (lambda: ops.swiglu(x, x.T), r"swiglu\(\): up has shape \[3, 2\], which does not broadcast"),
        (lambda: ops.cross_entropy(x, x[:, 0]), "target has dtype float32; expected int64"),
        (lambda: ops.cross_entropy(x, x[0].long()), r"target has shape \[3\]; expected \[2\]"),
        (lambda: ops.cross_entropy(x, x[0, :1].long()), r"target has shape \[1\]; expected \[2\]"),
        (lambda: ops.cross_entropy(x, x[0, 0].long()), r"target has shape \[\]; expected \[2\]"),
        (lambda: ops.cross_entropy(x.expand(4, 2, 3), x[:, 0].long()), r"target has shape \[2\]; expected \[4, 2\]"),
        (lambda: ops.rotary(x, x, x), r"sin has shape \[2, 3\], but the operator splits the last axis in two"),
        (lambda: ops.rotary(x, x, x.clone().requires_grad_()), r"rotary\(\): sin is a constant of the operator"),
        (lambda: ops.softmax(x, 2), r"softmax\(\): dim 2 is out of range"),
        (lambda: ops.amax(x, (1, -1)), "is repeated"),
        (lambda: ops.square(x.new_ones([1] * 17)), "x has 17 axes; the limit is 16"),
        (lambda: ops.square_(x[:1].expand(2, 3)), "overlap itself"),
    ]
    for call, message in refusals:
        with pytest.raises((RuntimeError, TypeError, ValueError, IndexError), match=message):
            call()
    assert x.sum().item() == 6
