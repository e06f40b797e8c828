"""docs/models.md and examples/models, end to end."""

import sys
from pathlib import Path

import pytest
import torch
from test_manual import run
from test_patch import small_model, transformers
from torch.nn import functional
from torch.testing import assert_close

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/models"))

import cases
import compare


def test_the_page(device, monkeypatch, capsys):
    model = small_model().bfloat16()
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: model)
    before = small_model().bfloat16().to(device)
    names = run("docs/models.md", device)
    assert capsys.readouterr().out.startswith("Swapped in LlamaForCausalLM: cross entropy in chunks (1), norms with")
    after, first = (each(input_ids=names["tokens"], labels=names["tokens"]) for each in (model, before))
    assert after.logits is not None and after.loss < first.loss
    logits = names["hidden"] @ names["weight"].T
    assert_close(names["head_loss"], functional.cross_entropy(logits.flatten(0, 1), names["target"].flatten()))


@pytest.mark.skipif(cases.HAS_GPU, reason="on a GPU the models are large; examples/run models checks them")
@pytest.mark.parametrize("case", ["llama", "qwen_autocast", "decoding", "diffusion"])
def test_the_comparison(case):
    assert compare.compare(case, ["ours"], steps=1)


@pytest.mark.skipif(cases.HAS_GPU, reason="on a GPU the models are large")
def test_the_comparison_notices_a_wrong_layer(monkeypatch):
    monkeypatch.setattr(cases, "group_norm_silu", lambda x, *_: 4 * x)
    assert not compare.compare("diffusion", ["ours"], steps=1)


def test_the_targets():
    times_and_peaks = {"eager": (4, 9), "Liger": (3, 5), "compile": (2, 7), "ours": (3, 6), "ours+compile": (1, 6)}
    runs = {name: compare.Run(torch.ones(1, 1), *each) for name, each in times_and_peaks.items()}
    assert compare.missed_targets(runs) == ["it is no faster than Liger", "it takes more memory than Liger"]
    del runs["Liger"], runs["ours+compile"]
    assert compare.missed_targets(runs) == ["it is no faster than torch.compile"]
