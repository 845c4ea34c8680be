"""Times Tenter's CPU kernels in turn with their peers, on the same data, and compares outputs."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import groups
import rows
import search
from costs import compile_costs
from families import families
from models import models
from session import Session

GROUPS = {
    "workloads": groups.workloads,
    "families": families,
    "models": models,
    "matmul": groups.matmul,
    "shapes": groups.shapes,
    "symbolic": groups.symbolic,
    "gradients": groups.gradients,
    "tuning": groups.tuning,
    "search": search.search,
    "compile": compile_costs,
}
PEERS = ["PyTorch", "torch.compile", "OpenBLAS", "oneDNN", "Halide", "ORT", "NumPy", "loops"]
# What holds the peers to the instructions of x86-64-v3. They read it when they are loaded.
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "HL_JIT_TARGET": "x86-64-linux-sse41-avx-avx2-fma-f16c",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="groups:\n" + "\n".join(f"  {name:11}{g.__doc__}" for name, g in GROUPS.items()))
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME",
        help="groups to run, or parts of the names of rows; everything by default")
    add("--threads", type=int, nargs="+", metavar="N", help="1 and 2; tuning uses the first")
    add("--tune", type=int, metavar="SECONDS",
        help="for each row: 60, and for each draw: 0; 0 skips tuning")
    add("--records", help="keeps tuning results in this file; with --tune 0, replays them")
    add("--quick", action="store_true", help="one thread, no tuning, only the usual rivals")
    add("--peers", nargs="+", default=[], choices=PEERS, metavar="PEER",
        help=f"only these, of {', '.join(PEERS)}")
    add("--target", default="", choices=["x86-64-v3"],
        help="compiles for AVX2 and not for the host, and holds the peers to it")
    add("--plain", action="store_true", help="also times each draw with no schedule")
    add("--timeout", type=int, default=120, metavar="SECONDS",
        help="after which a draw is given up, besides its tuning: 120")
    add("--budget", type=float, metavar="SECONDS", help="to time each side of a row: 0.5")
    add("--seed", type=int, default=1, help="of the random shapes")
    add("--show", action="append", default=[],
        choices=["schedule", "ir", "llvm", "assembly", "profile"],
        help="prints this form of each kernel, or the time of each stage")
    add("--verbose", action="store_true", help="prints the time of every peer")
    add("--output", default=Path(os.environ["TENTER_BUILD"], "bench"),
        help="the folder for results.md and workloads.svg")
    options = parser.parse_intermixed_args()

    options.threads = options.threads or ([1] if options.quick else [1, 2])
    options.budget = options.budget or (0.2 if options.quick else 0.5)
    options.tune_draws = bool(options.tune or options.records)
    options.tune = (0 if options.quick else 60) if options.tune is None else options.tune
    options.replay = bool(options.records)
    options.rows = [name for name in options.names if name not in GROUPS]
    options.groups = [name for name in options.names if name in GROUPS] or (
        ["workloads"] if options.rows else list(GROUPS))
    known = [row.name for row in [*rows.ROWS, rows.TINY_ADD, *rows.random_matmuls(options.seed)]]
    if "compile" in options.groups:
        import growth  # loads Tenter's package, which the other groups leave to a worker

        known += [*growth.EXPRESSIONS, *growth.TRANSFORMERS]
    for word in [] if {"families", "models"} & set(options.groups) else options.rows:
        if not any(word.lower() in name.lower() for name in known):
            parser.error(f"no group or row is called {word!r}. The rows: {'; '.join(known)}")
    return options


def main() -> int:
    options = parse_options()
    if options.target:
        os.environ.update(ONLY_AVX2)
    session = Session(options)
    Path(options.output).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        options.records = options.records or f"{folder}/records.jsonl"
        for group in options.groups:
            GROUPS[group](session)

    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    setting = "; ".join([*cpu, *(f"{name}: {text}" for name, text in session.versions.items())])
    results = Path(options.output, "results.md")
    lines = [line for table in session.tables for line in table.lines]
    results.write_text("\n".join(["# Benchmark results", "", setting, *lines, ""]))
    print(f"\n{setting}\nWritten to {results}")
    return 1 if session.failures else 0


if __name__ == "__main__":
    sys.exit(main())
