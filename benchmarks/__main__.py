"""`python -m benchmarks DATA [NAME ...]`. Run nothing else meanwhile: the figures are times."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import faq, gpu, interfaces, scripts, training
from benchmarks.common import Bench

BENCHMARKS = {
    "faq": faq.benchmark_classifier,
    "weights": faq.benchmark_weights,
    "scripts": scripts.benchmark_scripts,
    "race": training.benchmark_race,
    "budgets": training.benchmark_budgets,
    "throughput": training.benchmark_throughput,
    "hardship": training.benchmark_constrained_machine,
    "scale": training.benchmark_scale,
    "tokenizers": training.benchmark_tokenizers,
    "gpu": gpu.benchmark_gpu,
    "decode": interfaces.benchmark_decode,
    "features": interfaces.benchmark_features,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets, each a folder with train.jsonl and test.jsonl")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark called {unknown.pop()}")
    with tempfile.TemporaryDirectory() as temp_directory:
        bench = Bench(args.data.resolve(), Path(temp_directory))
        for name in args.names or BENCHMARKS:
            BENCHMARKS[name](bench)
