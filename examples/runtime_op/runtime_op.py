"""Defines y = x * x as a string, and gets a PyTorch operator with autograd. No nvcc runs."""

import argparse
import os
import subprocess
import sys
import tempfile

import torch

SOURCE = """
struct Square {
  template <class T>
  T operator()(T x) const { return x * x; }
};
"""
SKIPPED = 77


def check(x: torch.Tensor) -> None:
    x.requires_grad_()
    y = torch.ops.runtime_op.square(x)
    upstream = torch.randn_like(y)
    (gradient,) = torch.autograd.grad(y, x, upstream)
    torch.testing.assert_close(y, x * x, rtol=0, atol=0)
    torch.testing.assert_close(gradient, 2 * x * upstream)
    print(f"  {x.dtype} {list(x.shape)}: forward and backward agree with PyTorch")


def use_operator(size: int) -> None:
    torch.ops.runtime_compiler.define("square", SOURCE, "Square")
    print(f"  defined {torch.ops.runtime_op.square.default._schema}")
    for dtype in (torch.float32, torch.float64):
        if torch.cuda.is_available():
            with torch.cuda.stream(torch.cuda.Stream()):
                check(torch.randn(size, dtype=dtype, device="cuda"))
                check(torch.randn(6, 50, 35, dtype=dtype, device="cuda").permute(2, 0, 1)[::2])
        else:
            plans = torch.ops.runtime_compiler.prepare(SOURCE, "Square", torch.empty(size, dtype=dtype), 90)
            for line in plans.splitlines():
                print(f"  {dtype} for sm_90, {line}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the build of library.cpp")
    parser.add_argument("--size", type=int, default=1 << 20, metavar="N", help="the elements of the vector")
    parser.add_argument("--again", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.size < 1:
        parser.error("--size must be 1 or more")
    torch.ops.load_library(options.library)

    with tempfile.TemporaryDirectory() as empty_cache:
        if not options.again:
            os.environ["STRIDEWISE_CACHE_DIR"] = empty_cache
        print("a second process:" if options.again else "the first process:")
        use_operator(options.size)
        compiled, read = torch.ops.runtime_compiler.statistics()
        print(f"  compiled {compiled} programs, and read {read} from the disk", flush=True)
        if options.again:
            return 0 if compiled == 0 else 1
        subprocess.run([sys.executable, *sys.argv, "--again"], check=True)

    if not torch.cuda.is_available():
        print("skipped: there is no GPU, so no kernel ran and no result was checked")
        return SKIPPED
    return 0


if __name__ == "__main__":
    sys.exit(main())
