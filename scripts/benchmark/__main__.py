"""Measure the manual's CPU timings, each beside its baseline: python -m scripts.benchmark [PART...]

On a GPU, run `vla-guard benchmark` instead.
"""

import argparse
import os
from importlib import import_module

PARTS = ("step", "calibration", "simulator", "model", "speculation", "commands", "proxy")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    # One core for both sides of every ratio. This must be set before numpy, torch or Mesa is loaded.
    os.environ.update(OMP_NUM_THREADS="1", LP_NUM_THREADS="1")
    for part in parts:
        module = import_module(f"scripts.benchmark.{part}")
        print(f"\n## {part}\n{module.__doc__}", flush=True)
        module.run()
