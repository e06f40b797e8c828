"""Draws each row's share of the copy rate, beside that of its fastest peer."""

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import pyplot

from report import Row

PEERS = {
    "eager": ("PyTorch", "s"),
    "compile": ("torch.compile", "D"),
    "jax": ("JAX", "^"),
    "cub": ("CUB", "v"),
    "liger": ("Liger", "P"),
}
COLUMNS = 3
AHEAD, BEHIND = "#7db4e6", "#f0a050"
NOISE = 0.01  # of a rate, between runs


@dataclass
class Bar:
    group: str
    id: str
    share: float
    peers: dict[str, float]  # their shares


def bars_of_run(text: str) -> Iterator[Bar]:
    run = json.loads(text)
    for row in (Row(**entry) for entry in run["rows"] if entry["bytes"]):
        shares = {name: row.gbps(name) / run["copy_gbps"] for name in row.seconds}
        yield Bar(run["gpu"], row.id, shares["stridewise"], {name: shares[name] for name in PEERS if name in shares})


def bars_of_page(text: str) -> Iterator[Bar]:
    """From each section's first table, if it has shares and peers."""
    for section in text.split("\n## ")[1:]:
        table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)
        lines = [[cell.strip() for cell in line.split("|")] for line in table[0].splitlines()] if table else []
        for cells in lines[2:]:
            row = dict(zip(map(str.lower, lines[0]), cells, strict=True))
            if "share" in row and "eager" in row:
                share = float(row["share"])
                peers = {name: share * float(row[name]) / float(row["stridewise"]) for name in PEERS if row.get(name)}
                yield Bar(section.partition("\n")[0], row["id"], share, peers)


def draw(plot: Any, lines: list[Bar | str], height: int) -> None:
    """A string is a heading."""
    for place, line in enumerate(lines):
        if isinstance(line, str):
            plot.text(0, place, line, weight="bold", va="center")
            continue
        best = max(line.peers, key=line.peers.__getitem__, default=None)
        is_behind = best is not None and line.peers[best] > line.share * (1 + NOISE)
        color, label = (BEHIND, f"Stridewise, over {NOISE:.0%} behind") if is_behind else (AHEAD, "Stridewise")
        plot.barh(place, line.share, 0.75, color=color, label=label)
        if best:
            plot.scatter(line.peers[best], place, 14, "black", marker=PEERS[best][1], label=PEERS[best][0], zorder=3)
    plot.axvline(1, color="grey", linewidth=0.8)
    plot.set_yticks(range(len(lines)), ["" if isinstance(each, str) else each.id for each in lines])
    plot.set(xlim=(0, 1.1), xticks=(0, 0.5, 1), ylim=(height, -1))
    plot.tick_params(left=False)
    plot.spines[["top", "right", "left"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="docs/benchmarks.md, or JSON from run.py; later rows win")
    parser.add_argument("picture", type=Path, help="its suffix gives the format, such as .svg")
    options = parser.parse_args()
    bars: dict[str, Bar] = {}
    for path in options.results:
        read = bars_of_page if path.suffix == ".md" else bars_of_run
        bars |= {bar.id: bar for bar in read(path.read_text("utf-8"))}
    if not bars:
        parser.error("the results have no row with a rate")

    # Each column names the group that it starts in.
    length, ordered = -(-len(bars) // COLUMNS), list(bars.values())
    columns: list[list[Bar | str]] = [[] for _ in range(COLUMNS)]
    for k, bar in enumerate(ordered):
        columns[k // length] += [bar.group, bar] if k % length == 0 or bar.group != ordered[k - 1].group else [bar]
    height = max(map(len, columns))

    pyplot.rcParams.update({"font.size": 9, "svg.hashsalt": "stridewise"})
    figure, plots = pyplot.subplots(1, COLUMNS, figsize=(10.5, 1 + 0.19 * height), layout="constrained")
    legend: dict[str, Any] = {}
    for plot, lines in zip(plots, columns, strict=True):
        draw(plot, lines, height)
        legend |= {label: handle for handle, label in zip(*plot.get_legend_handles_labels(), strict=True)}
    labels = sorted(legend, key=lambda each: not each.startswith("Stridewise"))
    figure.legend([legend[each] for each in labels], labels, loc="outside upper center", ncols=7, frameon=False)
    figure.supxlabel("Share of the rate of a device copy. A mark is the fastest peer.", fontsize=9)
    figure.savefig(options.picture, metadata={"Date": None} if options.picture.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
