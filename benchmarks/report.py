"""The results: as lines of a table, and as JSON."""

import itertools
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

LIBRARIES = ["stridewise", "eager", "compile", "jax", "cub", "liger", "invariant"]
HEADING = f"{'GB/s':<24}{''.join(f'{name:>11}' for name in LIBRARIES)}  share   lead"


@dataclass
class Row:
    id: str
    bytes: int | None
    seconds: dict[str, float]
    peak_bytes: dict[str, int] | None = None

    def gbps(self, library: str = "stridewise") -> float:
        return (self.bytes or 0) / self.seconds[library] / 1e9

    def line(self, copy_gbps: float | None) -> str:
        ours = self.seconds["stridewise"]
        peers = {name: time for name, time in self.seconds.items() if name != "stridewise"}
        lead = f"{min(peers.values()) / ours:>7.3f}" if peers else ""
        if self.bytes is None or copy_gbps is None:
            times = "".join(f"  {name} {time:.3g} s" for name, time in self.seconds.items())
            return f"{self.id:<22}{times}{lead and '  lead'}{lead}"
        cells = "".join(f"{self.gbps(name):>11.0f}" if name in self.seconds else " " * 11 for name in LIBRARIES)
        peaks = "".join(f"  {name} {peak:,} B" for name, peak in (self.peak_bytes or {}).items())
        return f"{self.id:<24}{cells}{self.gbps() / copy_gbps:>7.3f}{lead}{peaks}"


def families(rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
    for name, members in itertools.groupby(rows, lambda row: row.id.partition("/")[0]):
        yield name, list(members)


def shares_by_family(rows: Sequence[Row], copy_gbps: float) -> Iterator[str]:
    for name, members in families(rows):
        worst = min(members, key=Row.gbps)
        mean = statistics.geometric_mean(row.gbps() for row in members)
        yield f"{name}: worst share {worst.gbps() / copy_gbps:.3f} ({worst.id}), geometric mean {mean / copy_gbps:.3f}"


def dips(rows: Sequence[Row]) -> Iterator[str]:
    """The sizes whose rate is a tenth below both a smaller size's and a larger one's."""
    for _, members in families(rows):
        rates = [row.gbps() for row in members]
        for i in range(1, len(members) - 1):
            around = min(max(rates[:i]), max(rates[i + 1 :]))
            if rates[i] < 0.9 * around:
                yield f"{members[i].id} dips to {rates[i] / around:.2f} of the sizes around it"


def write_json(path: Path, gpu: str | None, copy_gbps: float | None, rows: Sequence[Row]) -> None:
    entries = [{key: value for key, value in asdict(row).items() if key != "peak_bytes" or value} for row in rows]
    path.write_text(json.dumps({"gpu": gpu, "copy_gbps": copy_gbps, "rows": entries}, indent=1) + "\n", "utf-8")
