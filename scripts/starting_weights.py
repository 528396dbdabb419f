"""Learns the default score's starting weights from several policies' or suites' episodes."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from vla_guard.calibration.default_score import inputs_for_any_task, inputs_with_routes
from vla_guard.calibration.records import Records
from vla_guard.calibration.weights import Samples, Weights
from vla_guard.core.actions import Array
from vla_guard.episodes import Dataset
from vla_guard.scoring.clues import CLUES

# A weak pull towards equal weights, in units of each clue's spread, keeps the score's scale in hand.
EQUAL_WEIGHT, STIFFNESS, ROUNDS = 0.5, 5e-4, 60

# For each set of inputs, the names of its clues and their values.
Lessons = dict[str, tuple[list[str], Samples]]


def lessons_of(data: Dataset) -> Lessons:
    """The held-out clues of `data`, which must have positions and widths, for every set of inputs."""
    records = Records.of(data)
    forms = inputs_with_routes(records, [], seed=0) + inputs_for_any_task(records)
    lessons = {}
    for inputs in [form._replace(width=width) for form in forms for width in (True, False)]:
        episodes = np.flatnonzero(inputs.table.measured & (records.fair_successes | records.fair_failures))
        samples = inputs.table.samples(episodes, [CLUES.index(clue) for clue in inputs.clues])
        lessons[inputs.key] = inputs.clues, samples
    return lessons


def learn(sources: Sequence[Lessons]) -> Weights:
    """The weights that save most on average, each source having a threshold of its own."""
    return {
        key: dict(zip(clues, _learn_one([source[key][1] for source in sources]).round(2).tolist()))
        for key, (clues, _) in sources[0].items()
    }


def _learn_one(sources: list[Samples]) -> Array:
    spreads = np.mean([source.spreads() for source in sources], axis=0)
    origin = np.full(len(spreads), EQUAL_WEIGHT)

    def loss(point: Array) -> tuple[float, Array]:
        saved, gradients = zip(*(source.smooth_saved(point / spreads) for source in sources))
        shift = point - origin
        gradient = 2 * STIFFNESS * shift - np.mean(gradients, axis=0) / spreads
        return STIFFNESS * shift @ shift - np.mean(saved), gradient

    bounds, options = [(0, None)] * len(origin), {"maxiter": ROUNDS, "ftol": 1e-5}
    return minimize(loss, origin, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x / spreads
