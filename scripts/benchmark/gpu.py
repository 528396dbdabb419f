"""`vla-guard benchmark`: the 7B shape with random weights, guarded. The baseline is unguarded, and does what
the official class does with the same weights: transformers' generate, batch 1."""

import torch

from vla_guard.cli.benchmark import show
from vla_guard.openvla.measuring import measure


def run() -> None:
    if torch.cuda.is_available():
        show(measure())
    else:
        print("- not run: there is no CUDA GPU")
