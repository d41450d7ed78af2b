"""Time the whole default analysis of a real trace, repeated to a size, beside `json.load` merely parsing it.

python benchmarks/speed.py TRACE [--megabytes 1000] [--repeats 5] [--alone] [--hta PYTHON]
"""

import argparse
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from harness import TL, Measured, measure, repeat_trace

PARSE = "import gzip, json, os, sys; kept = json.load(gzip.open(sys.argv[1])); os._exit(0)"
HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1]))
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="run only tl, as for sizes that json.load cannot hold")
    parser.add_argument("--hta", metavar="PYTHON", help="an interpreter that has HolisticTraceAnalysis; it runs once")
    options = parser.parse_args()

    with TemporaryDirectory() as folder:
        path = Path(folder, "trace.json.gz")
        print(f"{repeat_trace(options.trace, options.megabytes, path):,.0f} MB of {options.trace.name}", flush=True)
        analyze = [*TL, "analyze", path, "--json"]
        commands = {"tl": analyze, "tl again": analyze}
        if not options.alone:
            commands |= {
                "tl --jobs 1": ["env", "TRACELENS_CACHE=off", *analyze, "--jobs", 1],
                "json.load": [sys.executable, "-c", PARSE, path],
            }
        # In turns, so that a busy spell of the machine falls on all alike.
        rounds = [one_round(commands) for _ in range(options.repeats)]
        for name in commands:
            ratios = [runs[name].seconds / runs["json.load"].seconds for runs in rounds if "json.load" in runs]
            show(name, [runs[name] for runs in rounds], of_parsing(ratios))
        if options.hta:
            show("HTA", [measure(options.hta, "-c", HTA, path)], "")


def one_round(commands: dict[str, list[object]]) -> dict[str, Measured]:
    """With an empty cache, which the first command fills."""
    with TemporaryDirectory() as cache:
        os.environ["TRACELENS_CACHE"] = cache
        return {name: measure(*command) for name, command in commands.items()}


def of_parsing(ratios: list[float]) -> str:
    return f", {median(ratios):.3f} of json.load ({min(ratios):.3f} to {max(ratios):.3f})" if ratios else ""


def show(name: str, runs: list[Measured], more: str) -> None:
    seconds, largest, total = zip(*runs, strict=True)
    spread = f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
    print(f"{name}: {spread}, {max(largest):,.0f} MB ({max(total):,.0f} in all){more}", flush=True)


if __name__ == "__main__":
    main()
