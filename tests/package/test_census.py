"""The gallery of examples/census gives its references' values, and docs/census.md says what it holds."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import stridewise as sw

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "examples"))
sys.path.append(str(ROOT / "benchmarks"))

from census import OPERATIONS, SUBJECTS, checking, gallery, planning, runner, timing  # noqa: E402

PAGE = (ROOT / "docs/census.md").read_text("utf-8")
BY_NAME = {each.name: each for each in OPERATIONS}
LINES = re.findall(r"^\| (.+) \| (.+)" + r" \| (\d+)" * 4 + r" \| (\d\.\d\d) \|$", PAGE, re.MULTILINE)
ROWS = {cells[0]: cells[:-1] for cells in LINES}


def documented(name):
    launches, passes = map(int, ROWS[name][3:5])
    return passes, launches


@pytest.mark.parametrize("name", BY_NAME)
def test_the_values(device, name):
    checking.check(BY_NAME[name], device)


@pytest.mark.parametrize(
    "spoil", [lambda y: y * 1.008, lambda y: y.index_fill(1, torch.tensor(5), torch.nan), lambda y: y[1:]]
)
def test_the_check_notices_a_wrong_result(spoil):
    norm = BY_NAME["RMS norm"]
    with pytest.raises(AssertionError, match="RMS norm"):
        checking.check(replace(norm, function=lambda *inputs: spoil(norm.function(*inputs))), "cpu")


def test_the_page_lists_the_gallery():
    listed = [(name, form, int(lines), int(by_hand)) for name, form, lines, _, _, by_hand in ROWS.values()]
    assert listed == [(each.name, each.form, each.lines, each.by_hand) for each in OPERATIONS]
    assert re.findall("^### (.+)", PAGE, re.MULTILINE) == [each.title for each in SUBJECTS]
    behind = [each.name for each in OPERATIONS if documented(each.name)[0] > each.by_hand]
    assert len(OPERATIONS) == 79
    assert len(behind) <= 9
    assert f"{79 - len(behind)} of the 79" in PAGE
    explained = PAGE.partition("## More passes")[2].partition("\n## ")[0]
    assert re.findall(r"^\| (.+?) \|", explained, re.MULTILINE)[2:] == behind


def test_the_page_explains_each_low_share():
    low = [name for name, *_, share in LINES if float(share) < 0.7]
    assert f"{79 - len(low)} reach a share of 0.70" in PAGE
    assert re.findall(r"^\| (.+?) \|", PAGE.partition("## Under 0.70")[2], re.MULTILINE)[2:] == low


def test_the_gallery_uses_only_public_names():
    source = "".join(each.read_text("utf-8") for each in (ROOT / "examples/census").glob("*.py"))
    assert not re.search(r"\b(sw|stridewise|ops)\._", source)


def test_the_runner_prints_the_page_s_rows(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    runner.main(["--table", "pool", "merge of"])
    *_, pool, merge, _, count, ending = capsys.readouterr().out.splitlines()
    assert [pool, merge] == [
        runner.row(ROWS[each]) for each in ("pad, roll, resize, pool", "merge of attention states")
    ]
    assert count.startswith("2 of 2")
    assert ending.endswith("need a GPU.")


@pytest.mark.parametrize(
    ("kernels", "sizes"),
    [
        (["strips: shape [9, 4], reducing [0], 8", "merge: shape [2, 4], 1", "packed: shape [9, 4], 8"], [36, 0, 36]),
        (["packed scan: shape [36], reducing [0], 1", "packed scan: shape [36], reducing [0], 8"], [0, 36]),
        (["selection: shape [36], reducing [0], 8", "selection: shape [36], reducing [0], 1"], [36, 0]),
        ([f"segments: shape [36], reducing [0], {grid}" for grid in (8, 1, 8, 1)], [36, 0, 36, 0]),
        (["general blocks: shape [36], 8"], [72]),
    ],
)
def test_only_launches_over_the_data_count(kernels, sizes):
    text = "".join(f"{each} x 256 threads\n" for each in kernels)
    assert planning.sizes_of(sw.Prepared("op", f"{text}scratch: 64 bytes\n", ())) == sizes


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("add and RMS norm", 4 * 24 * 8192 + 8192),
        ("fp8 with a tensor's own scale", 5 * 24 * 4096 + 4),
        ("permute tokens", (24 + 3) * 8192 + 24 * 8),
    ],
)
def test_the_bytes_that_must_move(name, moved):
    assert timing.bytes_to_move(BY_NAME[name], BY_NAME[name].inputs(gallery.Maker("cpu", is_large=False))) == moved


@pytest.mark.parametrize("name", BY_NAME)
def test_the_page_has_the_plans_passes_on_cuda(gpu, name):
    """It needs no GPU, but all the kernels take minutes to compile."""
    assert planning.plan(BY_NAME[name])[:2] == documented(name)


def test_a_share_on_cuda(gpu):
    assert timing.share(BY_NAME["RMS norm"]) > 0
