"""Times whole models with random weights, as they are and with Stridewise's layers. docs/models.md has the method."""

import argparse
import gc
import statistics
import time
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from cases import CASES, HAS_GPU, Case, Variant
from torch import Tensor

WARM_STEPS = 3  # which compile, and are not measured

VARIANTS = {
    "eager": Variant("PyTorch"),
    "compile": Variant("PyTorch", is_compiled=True),
    "Liger": Variant("Liger"),
    "ours": Variant("Stridewise"),
    "ours+compile": Variant("Stridewise", is_compiled=True),
}


@dataclass
class Run:
    results: Tensor  # a row for each step
    seconds: float
    peak_bytes: int

    def distance(self, other: "Run") -> float:
        """The greatest relative one among the steps. NaN wins."""
        return float(((self.results - other.results).norm(dim=1) / other.results.norm(dim=1)).max())


def why_skipped(variant: Variant) -> str:
    if not HAS_GPU and (variant.is_compiled or variant.layers == "Liger"):
        return "there is no GPU"
    return "liger-kernel is not installed" if variant.layers == "Liger" and not find_spec("liger_kernel") else ""


def measure(case: Case, variant: Variant, steps: int) -> Run:
    torch.compiler.reset()
    gc.collect()  # the model before this one
    held = torch.cuda.memory_allocated() if HAS_GPU else 0
    results, seconds = [], []
    with case.start(variant, WARM_STEPS + steps) as step:
        for number in range(WARM_STEPS + steps):
            if HAS_GPU and number == WARM_STEPS:
                torch.cuda.reset_peak_memory_stats()
            start = time.perf_counter()
            result = step()
            if HAS_GPU:
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
            results.append(result.cpu().float().flatten())
    peak_bytes = torch.cuda.max_memory_allocated() - held if HAS_GPU else 0
    return Run(torch.stack(results), statistics.median(seconds[WARM_STEPS:]), peak_bytes)


def missed_targets(runs: dict[str, Run]) -> list[str]:
    misses = []
    for peer in ("eager", "Liger") if "ours" in runs else ():
        if peer in runs and runs["ours"].seconds >= runs[peer].seconds:
            misses.append(f"it is no faster than {peer}")
        if peer in runs and runs["ours"].peak_bytes > runs[peer].peak_bytes:
            misses.append(f"it takes more memory than {peer}")
    own = [runs[name].seconds for name in ("ours", "ours+compile") if name in runs]
    if own and "compile" in runs and min(own) >= runs["compile"].seconds:
        misses.append("it is no faster than torch.compile")
    return misses


def noise(case: Case, eager: Run, steps: int) -> float:
    """How far apart two right runs may be: a unit in bf16's last place, or twice as far as eager is from float32."""
    if not case.in_float32:
        return 2**-7
    distance = eager.distance(measure(Case(case.in_float32), VARIANTS["eager"], steps))
    print(f"  Eager itself is {distance:.2%} off float32.")
    return 2 * distance


def compare(title: str, variants: list[str], steps: int) -> bool:
    """Whether our results are eager's."""
    print(f"\n{title:<16}{'ms a step':>10}{'peak MiB':>10}{'off eager':>11}", flush=True)
    case, runs = CASES[title], dict[str, Run]()
    for name in dict.fromkeys(["eager", *variants]):
        if why := why_skipped(VARIANTS[name]):
            print(f"  {name:<14}skipped: {why}")
            continue
        run = runs[name] = measure(case, VARIANTS[name], steps)
        peak = run.peak_bytes >> 20 if HAS_GPU else ""
        print(f"  {name:<14}{1e3 * run.seconds:>10.2f}{peak:>10}{run.distance(runs['eager']):>11.2%}", flush=True)
    for miss in missed_targets(runs) if HAS_GPU else ():
        print(f"  A target is missed: {miss}.")
    tolerance = noise(case, runs["eager"], steps)
    return all(run.distance(runs["eager"]) <= tolerance for name, run in runs.items() if "ours" in name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="eager always runs")
    parser.add_argument("--steps", type=int, default=10, help="how many are measured")
    given = parser.parse_args()
    if given.steps < 1:
        parser.error("--steps must be at least 1")
    place = torch.cuda.get_device_name() if HAS_GPU else "the CPU, so the models are tiny and the times mean nothing"
    print(f"On {place}.")
    if wrong := [title for title in given.cases if not compare(title, given.variants, given.steps)]:
        raise SystemExit(f"\nOur results are not eager's in: {', '.join(wrong)}.")
    print("\nOur results are eager's, within bf16's noise.")


if __name__ == "__main__":
    main()
