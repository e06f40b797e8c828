"""The README's operator builds through torch.utils.cpp_extension, and trains as the README shows."""

import os
import re
from pathlib import Path

import pytest
import torch
from torch.utils.cpp_extension import load_inline

ROOT = Path(__file__).resolve().parents[2]

# Without a GPU, no other test gives nvcc a verb on tensors.
A_VERB = """
void swiglu_into(const at::Tensor& y, const at::Tensor& x) {
  sw::torch::elementwise(sw::dtypes<float>, Swiglu{}, y, x, x);
}
"""


def first_block(language):
    """From the C++ functor on."""
    text = (ROOT / "README.md").read_text("utf-8")
    return re.search(f"```{language}\n(.*?)```", text[text.index("```cpp") :], re.DOTALL)[1]


def test_the_first_screen(tmp_path, monkeypatch):
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    (tmp_path / "swiglu.cu").write_text(first_block("cpp") + A_VERB, "utf-8")
    (tmp_path / "include").symlink_to(ROOT / "include")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    names = {}
    exec(first_block("python").replace('"cuda"', '"cuda"' if has_gpu else '"cpu"'), names)

    gate, up = [names[name].detach().double().requires_grad_() for name in ("gate", "up")]
    (torch.nn.functional.silu(gate) * up).sum().backward()
    torch.testing.assert_close(names["gate"].grad, gate.grad.bfloat16())
    torch.testing.assert_close(names["up"].grad, up.grad.bfloat16())


@pytest.mark.skipif(
    not torch.cuda.is_available() and os.environ.get("STRIDEWISE_REQUIRE_GPU") != "1",
    reason="there is no GPU to repay a second build",
)
def test_load_inline(tmp_path):
    source = first_block("cpp").replace("TORCH_LIBRARY(my,", "TORCH_LIBRARY(my_inline,")
    options = {"extra_include_paths": [str(ROOT / "include")], "build_directory": str(tmp_path)}
    load_inline("my_inline", "", source, is_python_module=False, **options)
    x = torch.randn(1000, device="cuda")
    torch.testing.assert_close(torch.ops.my_inline.swiglu(x, x), torch.nn.functional.silu(x) * x)
