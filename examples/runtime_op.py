"""Defines two operators, one as a Python function and one as C++ text, and trains through both. No nvcc runs."""

import argparse
import sys

import torch

import stridewise as sw

SKIPPED = 77


@sw.op
def rms_norm(x: sw.Array, weight: sw.Array, eps: float = 1e-6) -> sw.Array:
    return x * sw.rsqrt(sw.mean(x * x) + eps) * weight


square = sw.op(source="struct Square { template <class T> T operator()(T x) const { return x * x; } };", name="Square")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1 << 10, metavar="N", help="the elements of a row")
    size = parser.parse_args().size
    if size < 1:
        parser.error("--size must be 1 or more")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in [(64, size), (size,)])
    print(rms_norm.source)
    print(rms_norm.explain(x, weight))
    if device == "cpu":
        print("skipped: there is no GPU, so no kernel ran and no result was checked")
        return SKIPPED

    ours = square(rms_norm(x, weight)).mean()
    theirs = torch.nn.functional.rms_norm(x, [size], weight, 1e-6).square().mean()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, [x, weight]), torch.autograd.grad(theirs, [x, weight]))
    print(f"the results and the gradients agree with PyTorch's; programs: {sw.statistics()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
