"""The suites that can be run, by the official protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vla_guard.core.errors import InputError
from vla_guard.episodes.record import Scene

DEMO = "demo"
DEMO_FOLDER = Path(__file__).parents[1] / "demo"
EPISODES_PER_TASK = 50
# Reaching a draw of the furniture's poses takes one reset for each draw before it.
MAX_DRAW = 1000


class Suite(NamedTuple):
    """A set of tasks, with the steps that an episode may take and the checkpoint that plays it by default."""

    name: str
    tasks: int
    step_limit: int
    checkpoint: str | None
    init_states: int = EPISODES_PER_TASK

    def scenes(
        self, tasks: Sequence[int] | None = None, episodes: Sequence[int] | None = None
    ) -> list[Scene]:
        """The scenes of these episodes of these tasks. By default, 50 episodes of every task.

        In the official protocol, episode e has initial state e and the e-th draw of the furniture's poses.
        """
        return [
            check_scene(Scene(self.name, task, episode, 0 if self.name == DEMO else episode))
            for task in tasks or range(self.tasks)
            for episode in episodes or range(EPISODES_PER_TASK)
        ]


SUITES = {
    suite.name: suite
    for suite in (
        Suite("libero_spatial", 10, 220, "openvla/openvla-7b-finetuned-libero-spatial"),
        Suite("libero_object", 10, 280, "openvla/openvla-7b-finetuned-libero-object"),
        Suite("libero_goal", 10, 300, "openvla/openvla-7b-finetuned-libero-goal"),
        Suite("libero_10", 10, 520, "openvla/openvla-7b-finetuned-libero-10"),
        Suite("libero_90", 90, 400, None),
        # Higher seeds are the demo policy's training set.
        Suite(DEMO, 2, 200, DEMO, init_states=1_000_000),
    )
}


def find_suite(name: str) -> Suite:
    """The suite with this name, which may have capitals and hyphens."""
    suite = SUITES.get(name.lower().replace("-", "_"))
    if suite is None:
        raise InputError(f"There is no suite {name!r}. Choose from: {', '.join(SUITES)}.")
    return suite


def check_scene(scene: Scene) -> Scene:
    """`scene` under its suite's proper name. Raises `InputError` if the suite has no such scene."""
    suite = find_suite(scene.suite)
    for what, value, count in zip(
        ("task", "episode", "scene_draw"), scene[1:], (suite.tasks, suite.init_states, MAX_DRAW)
    ):
        if not 0 <= value < count:
            raise InputError(f"{suite.name} has no {what} {value}: they run from 0 to {count - 1}.")
    return scene._replace(suite=suite.name)


def checkpoint_location(checkpoint: str) -> str:
    """What `load` takes for `--checkpoint`, which may also be "demo"."""
    return str(DEMO_FOLDER / "policy") if checkpoint == DEMO else checkpoint
