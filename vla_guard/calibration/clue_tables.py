"""Every episode's clues, measured as if calibration had never seen that episode or its siblings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vla_guard.calibration.demonstrations import retimed
from vla_guard.calibration.records import Records
from vla_guard.calibration.weights import MOMENTS, Samples
from vla_guard.core.actions import Array
from vla_guard.core.step import Trajectory
from vla_guard.scoring.clues import CLUES, measure
from vla_guard.scoring.norms import WIDTH, Norms
from vla_guard.scoring.routes import MAX_ROUTES, Routes
from vla_guard.scoring.signs import SIGNS

# Episodes are measured together, in batches of about this many steps with their padding.
BATCH_STEPS = 12_000


@dataclass(eq=False)
class ClueTable:
    """The clues under one reading of the arm's place, with or without routes.

    Attributes:
        norms: What is usual in the successes.
        routes: By task. Empty if the clues hold for any task.
        values: The episodes' steps end to end, shape (clues, all steps).
        signs: The same for the signs, shape (signs, all steps).
        measured: False for the episodes of tasks that have no routes, shape (episodes,).
    """

    records: Records
    norms: Norms
    routes: dict[str, Routes]
    values: Array
    signs: Array
    measured: Array

    @classmethod
    def for_any_task(cls, records: Records) -> "ClueTable":
        """From the commands, the gripper's width, and how the joints follow their targets.

        The measured place is left out. Without routes it shows only that the hand stands still, which it
        also does in successes that push against a drawer.
        """
        table = cls._empty(records, state=None)
        if records.space.feedback in records.signals:
            with_feedback = Norms.of(records.select(records.success), records.space, records.space.feedback)
            table.norms = replace(table.norms, servos=with_feedback.servos)
        table._fill(np.arange(len(records.lengths)))
        return table

    @classmethod
    def with_routes(
        cls, records: Records, state: str | None, demonstrations: Sequence[Trajectory], seed: int
    ) -> "ClueTable":
        """For the tasks in which every success still has a route to be compared with when it is left out.

        Args:
            state: The signal that says where the arm is, or None to add up the commands.
            demonstrations: Further routes. They are brought to the policy's tempo.
        """
        table = cls._empty(records, state)
        shuffled = np.random.default_rng(seed).permutation(len(records.lengths))
        for task in sorted(set(records.tasks[records.success])):
            episodes = shuffled[records.tasks[shuffled] == task]
            successes = episodes[records.success[episodes]]
            steps = float(np.median(records.lengths[successes]))
            shown = [d for d in demonstrations if d.task == task and (state is None or state in d.signals)]
            teachers = _different_first(successes, records.families)[:MAX_ROUTES]
            if len(set(records.families[teachers])) + len(shown) < 2:
                continue
            shown = [retimed(d, round(steps), records.space) for d in shown[: MAX_ROUTES - len(teachers)]]
            table.routes[task] = table._learn_routes(records.select(teachers), shown, steps)
            # No episode is of the family -1, so no demonstration is ever hidden.
            route_families = np.append(records.families[teachers], [-1] * len(shown))
            table._fill(episodes, table.routes[task], route_families)
        return table

    def samples(self, episodes: Array, clues: list[int]) -> Samples:
        """Some clues of the episodes with these indices, at evenly spaced steps."""
        records = self.records
        moments = (np.arange(1, MOMENTS + 1) * records.lengths[episodes, None] - 1) // MOMENTS
        steps = self.values.T[records.first_steps[episodes, None] + moments][..., clues]
        return Samples(steps[records.success[episodes]], steps[~records.success[episodes]])

    @classmethod
    def _empty(cls, records: Records, state: str | None) -> "ClueTable":
        norms = Norms.of(records.select(records.success), records.space, state)
        # What the successes have, a failure may lack.
        norms = replace(
            norms,
            entropy=norms.entropy if records.has_entropy else None,
            empty_widths=norms.empty_widths if WIDTH in records.signals else [],
            jaws=norms.jaws if norms.jaws and norms.jaws.signal in records.signals else None,
        )
        values, signs = (np.zeros((len(names), records.lengths.sum())) for names in (CLUES, SIGNS))
        return cls(records, norms, {}, values, signs, np.zeros(len(records.lengths), dtype=bool))

    def _learn_routes(self, successes: list[Trajectory], shown: list[Trajectory], steps: float) -> Routes:
        reader = replace(self.norms, entropy=None, servos=None)
        if not all(WIDTH in demonstration.signals for demonstration in shown):
            reader = replace(reader, empty_widths=[])
        if reader.jaws and not all(reader.jaws.signal in demonstration.signals for demonstration in shown):
            reader = replace(reader, jaws=None)
        return Routes.of(reader.batch(successes + shown), steps)

    def _fill(
        self, episodes: Array, routes: Routes | None = None, route_families: Array | None = None
    ) -> None:
        records = self.records
        # Episodes of like length need little padding.
        waiting = episodes[np.argsort(-records.lengths[episodes], kind="stable")]
        while len(waiting):
            size = max(BATCH_STEPS // records.lengths[waiting[0]], 1)
            batch, waiting = waiting[:size], waiting[size:]
            hidden = None if route_families is None else records.families[batch, None] == route_families
            clues, signs = measure(self.norms.batch(records.select(batch)), self.norms, routes, hidden)
            for row, index in enumerate(batch):
                self.values[:, records.steps_of(index)] = clues[:, row, : records.lengths[index]]
                self.signs[:, records.steps_of(index)] = signs[:, row, : records.lengths[index]]
        self.measured[episodes] = True


def _different_first(episodes: Array, families: Array) -> Array:
    """One of each family, and then the rest."""
    firsts = np.sort(np.unique(families[episodes], return_index=True)[1])
    return np.concatenate([episodes[firsts], np.delete(episodes, firsts)])
