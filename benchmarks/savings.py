"""Do the savings come true? For each kind of finding: record a program, follow the advice, and record again.

python benchmarks/savings.py [KIND ...] [--models] [--keep FOLDER]

Both steps are measured under the profiler, since that is what `tl` predicts. On a CPU this is a smoke test: only the
findings on torch.compile apply there. Findings on collectives need several GPUs, and have no program here.
"""

import argparse
import re
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from savings_programs import ON_GPU, Case, Step
from torch.profiler import profile, schedule

import tracelens_core
from tracelens_core.toolkit.text import format_time

WARM_UP, RECORDED = 2, 5


def record(step: Step, path: Path) -> None:
    with profile(
        schedule=schedule(wait=0, warmup=WARM_UP, active=RECORDED, repeat=1),
        record_shapes=True,
        with_stack=True,
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
    ) as profiler:
        for number in range(WARM_UP + RECORDED):
            step(number)
            if ON_GPU and number == WARM_UP - 1:
                torch.cuda.synchronize()  # so that the first recorded step does not wait behind earlier work
            profiler.step()


def record_both(case: Case, folder: Path) -> tuple[Path, Path]:
    """The traces before and after the change."""
    stem = re.sub(r"\W+", "_", case.name).lower()
    faulty, mended = folder / f"{stem}.json", folder / f"{stem}.mended.json"
    record(case.program(False), faulty)
    record(case.program(True), mended)
    return faulty, mended


def step_us(report: tracelens_core.Report) -> float:
    return float(report.tables["run"]["step_us"].iloc[0])


def compare(case: Case, faulty: Path, mended: Path) -> list[str]:
    before = tracelens_core.analyze(faulty)
    measured = step_us(tracelens_core.analyze(mended))
    findings = enumerate(before.tables["findings"].itertuples(), 1)
    numbers = [number for number, found in findings if found.kind == case.kind and case.about in found.title]
    if not numbers:
        return [case.name, format_time(step_us(before)), "no finding", format_time(measured), ""]
    predicted = float(tracelens_core.whatif(faulty, findings=numbers).tables["whatif"]["new_step_us"].iloc[0])
    times = map(format_time, [step_us(before), predicted, measured])
    return [case.name, *times, f"{100 * (predicted / measured - 1):+.0f}%"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND")
    parser.add_argument("--models", action="store_true", help="Llama, GPT-2, BERT, ViT and ResNet; needs transformers")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="an existing folder for the traces")
    options = parser.parse_args()
    cases = import_module("savings_models" if options.models else "savings_programs").CASES
    kinds = dict.fromkeys(case.kind for case in cases)
    if unknown := set(options.kinds) - kinds.keys():
        parser.error(f"no kind {min(unknown)}; there are {', '.join(kinds)}")

    torch.set_num_threads(1)  # on a CPU, idle threads spin and make tiny steps erratic
    line = "{:<36}{:>12}{:>12}{:>12}{:>8}".format
    print(f"{torch.cuda.get_device_name() if ON_GPU else 'CPU'}, PyTorch {torch.__version__}; the mean step")
    print(line("program", "before", "predicted", "measured", "error"))
    with TemporaryDirectory() as scratch:
        for case in cases:
            if case.kind in (options.kinds or kinds):
                traces = record_both(case, options.keep or Path(scratch))
                print(line(*compare(case, *traces)), flush=True)


if __name__ == "__main__":
    main()
