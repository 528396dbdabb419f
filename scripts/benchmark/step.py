"""From seven logit rows to a verdict. The baseline is the entropy step of SAFE's logger alone: join the
rows, slice them, take two softmaxes and a log-softmax, and read 18 numbers to the host one at a time."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from scripts.benchmark.timing import compare, interleaved, show
from scripts.synthetic import make_dataset
from vla_guard import Guard, WindowScorer, calibrate, to_executed
from vla_guard.policies.hook import read_rows
from vla_guard.policies.tokens import ActionTokens

TOKENS = ActionTokens()


def safe_step(rows: list[Tensor]) -> list[float]:
    logits = torch.cat(rows)[:, TOKENS.start : TOKENS.end]
    likeliest = logits.softmax(dim=-1).max(dim=-1).values
    entropy = -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1)
    numbers = [of[axis] for of in (likeliest, entropy) for axis in range(len(rows))]
    numbers += [likeliest.mean(), likeliest.max(), entropy.mean(), entropy.max()]
    return [number.item() for number in numbers]


def guarded_step(rows: list[Tensor], window: int) -> Callable[[], object]:
    guard = Guard(WindowScorer(window, 0.9, [1.0] * 7), np.inf)
    ids = torch.full((len(rows),), TOKENS.start, device=rows[0].device)
    actions = cycle(np.random.default_rng(0).normal(size=(64, 7)))
    for _ in range(window):
        guard.update(next(actions), np.ones(7))

    def step() -> object:
        entropy, fault = read_rows(rows, ids, TOKENS)
        return guard.update(to_executed(next(actions)), entropy, fault=fault)

    return step


def run() -> None:
    rows = list(torch.randn(7, 32064, generator=torch.Generator().manual_seed(0)))
    # As `generate` hands them to SAFE.
    batched = [row[None] for row in rows]
    safe, short, long = interleaved(
        lambda: safe_step(batched), guarded_step(rows, 10), guarded_step(rows, 10_000), number=2000
    )
    compare("the paper's score", short, safe)
    print(
        f"- a window of 10,000 against one of 10: {show(long)} against {show(short)}, {long / short - 1:+.0%}"
    )

    data = make_dataset(500, limit=520, tasks=10)
    calibration, episode = calibrate(data), data.episodes[0]
    guard = calibration.guard
    guard.reset(episode.task)
    steps = cycle(zip(episode.actions, episode.entropy if episode.entropy is not None else ()))
    for start in (10, 10_000):
        while guard.verdict.step < start:
            guard.update(*next(steps))
        (seconds,) = interleaved(lambda: guard.update(*next(steps)), rounds=30)
        print(
            f"- Guard.update at step {start}, {calibration.chosen.name}, from 500 episodes: {show(seconds)}"
        )
