"""Draws the JSON of run.py: each library's rate on every row that has one, beside the copy rate."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from report import Row

MARKS = {
    "eager": ("PyTorch", "#888888", "s"),
    "jax": ("JAX", "#009e73", "^"),
    "cub": ("CUB", "#cc79a7", "v"),
    "liger": ("Liger", "#d55e00", "P"),
    "compile": ("torch.compile", "#e69f00", "D"),
    "stridewise": ("Stridewise", "#0060b0", "o"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="from run.py --json; a later file's rows win")
    parser.add_argument("picture", type=Path, help="its suffix gives the format, such as .svg")
    options = parser.parse_args()
    runs = [json.loads(path.read_bytes()) for path in options.results]
    rows = list({entry["id"]: Row(**entry) for run in runs for entry in run["rows"] if entry["bytes"]}.values())
    if not rows:
        parser.error("the results have no row with a rate")
    first = next(run for run in runs if run["gpu"])

    figure, plot = pyplot.subplots(figsize=(8, 1.2 + 0.2 * len(rows)), layout="constrained")
    plot.axvline(first["copy_gbps"], color="black", linewidth=1, label="a device copy")
    for library, (label, color, marker) in MARKS.items():
        rates = {place: row.gbps(library) for place, row in enumerate(rows) if library in row.seconds}
        if rates:
            plot.scatter(list(rates.values()), list(rates), 24, color, marker=marker, label=label, zorder=2)
    plot.set_yticks(range(len(rows)), [row.id for row in rows], fontsize=8)
    plot.set(xlim=(0, None), ylim=(len(rows), -1), xlabel=f"GB/s on an {first['gpu']}")
    plot.grid(axis="y", color="#e8e8e8")
    figure.legend(loc="outside upper center", ncols=7, frameon=False, fontsize=8)
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
