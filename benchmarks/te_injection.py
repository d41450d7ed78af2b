"""Time the te_v2 plugin's injection over a synthetic trace of Transformer Engine ops.

    python benchmarks/te_injection.py [--ops 100000] [--repeats 3]

Exit status 1 if the median is over 3 seconds per 100,000 ops.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tracelens_te_v2
from tracelens_core import load
from tracelens_core.testing import TraceBuilder, tensor
from tracelens_te_v2.settings import Settings

LIMIT_S_PER_OP = 3 / 100_000
HIDDEN, ROWS = 4096, 8192
# A transformer layer: op, output features, input features.
LAYER = [
    ("_LayerNormLinear", 3 * HIDDEN, HIDDEN),
    ("_Linear", HIDDEN, HIDDEN),
    ("_LayerNormLinear", 4 * HIDDEN, HIDDEN),
    ("_Linear", HIDDEN, 4 * HIDDEN),
]
GEMM = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_{}T"


def write_trace(path: Path, layers: int) -> None:
    trace = TraceBuilder()
    for sequence, (op, n, k) in enumerate(LAYER * layers):
        x, weight, has_norm = tensor(ROWS, 1, k), tensor(n, k), op == "_LayerNormLinear"
        with trace.op(op, *([x, tensor(k), None, weight] if has_norm else [weight, x]), None, sequence=sequence):
            if has_norm:
                trace.kernel("transformer_engine::normalization::rmsnorm_fwd_tuned_kernel", us=1)
            trace.kernel(GEMM.format("TN"), us=1)
        with trace.backward(f"{op}Backward", tensor(ROWS, 1, n), sequence=sequence):
            trace.kernel(GEMM.format("NN"), us=1)
            trace.kernel(GEMM.format("NT"), us=1)
            if has_norm:
                trace.kernel("transformer_engine::normalization::rmsnorm_bwd_tuned_kernel", us=1)
                trace.kernel("transformer_engine::normalization::rmsnorm_bwd_finalize_tuned_kernel", us=1)
    trace.save(path)


def seconds_to_inject(path: Path, gemms: int) -> float:
    tree = load(path, plugins=[])
    start = time.perf_counter()
    tracelens_te_v2.post_process_tree(tree, Settings())
    seconds = time.perf_counter() - start
    if (found := len(tree.ids("*_mm", ordered=False))) != gemms or tree.notices:
        sys.exit(f"{found} GEMMs were injected, of {gemms}; notices: {tree.notices}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ops", type=int, default=100_000, help="TE ops, half of them forward and half backward")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    layers = options.ops // (2 * len(LAYER))
    with TemporaryDirectory() as folder:
        write_trace(path := Path(folder, "synthetic.json"), layers)
        runs = [seconds_to_inject(path, 3 * len(LAYER) * layers) for _ in range(options.repeats)]
    print(f"{options.ops:,} synthetic TE ops: median {median(runs):.2f} s, of", *(f"{run:.2f}" for run in runs))
    return int(median(runs) > LIMIT_S_PER_OP * options.ops)


if __name__ == "__main__":
    sys.exit(main())
