"""Programs that torch.export saved with the example package of release 0.1.0 still load and run.

Run as a script, this saves them with whatever package is installed.
"""

from pathlib import Path

import pytest
import torch
from torch.nn import functional

import stridewise_ops as ops

SAVED = Path(__file__).parent / "exported"


class EveryOperator(torch.nn.Module):
    def forward(self, x, w, target, key):
        return (
            ops.square(x),
            ops.square_(x.clone()),
            ops.add_one(x),
            ops.scale(x, w),
            ops.swiglu(x, w),
            ops.snake(x, w),
            ops.rotary(x, w, w),
            ops.softmax(x, 0),
            ops.rms_norm(x, w),
            ops.layer_norm(x, w, w),
            ops.cross_entropy(x, target),
            ops.amax(x, 1),
            ops.saturated_cast(x, w).float(),
            ops.dynamic_scaled_quant(x)[1],
            ops.dropout(x, 0.5, key, key),
        )


def in_pytorch(x, w, target, key):
    return (
        x * x,
        x * x,
        x + 1,
        x * w,
        functional.silu(x) * w,
        x + torch.sin(w * x) ** 2 / w,
        (x + torch.cat([-x[:, 4:], x[:, :4]], 1)) * w,
        x.softmax(0),
        functional.rms_norm(x, [8], w, 1e-6),
        functional.layer_norm(x, [8], w, w),
        functional.cross_entropy(x, target, reduction="none"),
        x.abs().amax(1),
        (x * w).to(torch.float8_e4m3fn).float(),
        x.abs().max() / 448,
        x * ops.dropout(torch.ones_like(x), 0.5, key, key),
    )


def inputs():
    torch.manual_seed(0)
    return torch.randn(4, 8), torch.randn(8), torch.arange(4), torch.tensor(7)


# The second names the operators' passes, where the first names the operators.
@pytest.mark.parametrize("name", ["traced", "decomposed"])
def test_a_saved_program_runs(name):
    program = torch.export.load(SAVED / f"{name}.pt2").module()
    x, *others = inputs()
    torch.testing.assert_close(program(x, *others), in_pytorch(x, *others))
    x.requires_grad_()
    gradients = [torch.autograd.grad(sum(y.sin().sum() for y in f(x, *others)[2:12]), x) for f in (program, in_pytorch)]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-4)


if __name__ == "__main__":
    traced = torch.export.export(EveryOperator(), inputs())
    for name, program in ("traced", traced), ("decomposed", traced.run_decompositions()):
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # which holds paths
        torch.export.save(program, SAVED / f"{name}.pt2")
