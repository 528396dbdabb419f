"""CPU time from seven logit rows to a verdict. The baseline is the entropy step of SAFE's logger alone: join
the rows, slice them, take two softmaxes and a log-softmax, and read 18 numbers to the host one at a time."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from time import process_time

import numpy as np
import torch
from torch import Tensor

from scripts.benchmark.timing import compare, interleaved
from scripts.synthetic import make_dataset, with_state
from vla_guard import Guard, WindowScorer, calibrate, to_executed
from vla_guard.episodes import Episode
from vla_guard.policies.hook import entropy_and_fault
from vla_guard.policies.tokens import ActionTokens

TOKENS = ActionTokens()


def safe_step(rows: list[Tensor]) -> list[float]:
    """The baseline: the 18 numbers that SAFE logs at each step."""
    logits = torch.cat(rows)[:, TOKENS.start : TOKENS.end]
    likeliest = logits.softmax(dim=-1).max(dim=-1).values
    entropy = -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1)
    numbers = [of[axis] for of in (likeliest, entropy) for axis in range(len(rows))]
    numbers += [likeliest.mean(), likeliest.max(), entropy.mean(), entropy.max()]
    return [number.item() for number in numbers]


def guarded_step(guard: Guard, rows: list[Tensor], episode: Episode) -> Callable[[], object]:
    """Each call judges the episode's next action, with the signals that the guard reads."""
    ids = torch.full((len(rows),), TOKENS.start)
    signals = {name: values for name, values in episode.signals.items() if name in guard.signals}
    steps = cycle(
        (action, {name: values[step] for name, values in signals.items()})
        for step, action in enumerate(episode.actions)
    )
    guard.reset(episode.task)

    def step() -> object:
        action, measured = next(steps)
        entropy, fault = entropy_and_fault(rows, ids, TOKENS)
        return guard.update(to_executed(action), entropy, fault=fault, **measured)

    return step


def run() -> None:
    rows = list(torch.randn(7, 32064, generator=torch.Generator().manual_seed(0)))
    # As `generate` hands them to SAFE.
    batched = [row[None] for row in rows]
    data = make_dataset(500, limit=520, tasks=10)
    episode = with_state(data).episodes[0]
    # OpenVLA's own gripper, 1 for open and 0 for closed, so that converting it is timed too.
    as_predicted = episode.actions.copy()
    as_predicted[:, -1] = as_predicted[:, -1] < 0
    episode = replace(episode, actions=as_predicted)
    guards = {
        "the paper's score": Guard(WindowScorer(10, 0.9, [1.0] * 7), np.inf),
        "the same with a window of 10,000": Guard(WindowScorer(10_000, 0.9, [1.0] * 7), np.inf),
        "the default guard from 500 made-up episodes": calibrate(data).guard,
        "the same with the hand's position and width": calibrate(with_state(data)).guard,
    }
    steps = [guarded_step(guard, rows, episode) for guard in guards.values()]
    safe, *ours = interleaved(lambda: safe_step(batched), *steps, number=500, rounds=40, clock=process_time)
    for name, seconds in zip(guards, ours):
        compare(name, seconds, safe)
