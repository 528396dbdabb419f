"""A set of episodes, with what their actions mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vla_guard.core.errors import InputError
from vla_guard.core.refutation import refute_episodes
from vla_guard.core.space import ActionSpace, default_space
from vla_guard.core.space_file import how_to_declare
from vla_guard.core.step import Trajectory
from vla_guard.core.wording import counted, some_of
from vla_guard.episodes.record import INTERFERED, Episode, Outcome, settle_left_alone

HOW_TO_LABEL = (
    "Say how they ended with --outcomes (outcomes= in Python): success or failure for all, "
    "failed=3,7-9 if the rest succeeded, or a CSV file with the columns episode and success."
)


@dataclass
class Dataset:
    """Episodes, and what is known of where they came from.

    Attributes:
        episodes: All with the same number of axes.
        space: What their actions mean, if that was declared or recorded. See `action_space`.
        entropy_from_safe: Whether SAFE's logger recorded the entropies.
        chunk_steps: For a policy that answers in chunks, how many actions of each were executed.
        notes: What the user should know of how they were read.
        control_rate: Steps a second, if that was recorded.
        absent: The episodes that a LeRobot data set lists and does not hold, as after a partial download.
    """

    episodes: list[Episode]
    space: ActionSpace | None = None
    entropy_from_safe: bool = False
    chunk_steps: int | None = None
    notes: list[str] = field(default_factory=list)
    control_rate: float | None = None
    absent: list[int] = field(default_factory=list)

    @property
    def action_space(self) -> ActionSpace:
        """How the scores read the actions: as `space` says, or else as deltas and one last gripper."""
        if self.space:
            return self.space
        dof = next((episode.dof for episode in self.episodes if len(episode)), None)
        if dof is None:
            raise InputError("There are no finished episodes here.")
        return default_space(dof)

    def check_space(self) -> None:
        """Refuse actions whose values contradict `action_space`, and say how to declare another."""
        space = self.action_space
        # A crash may have left a NaN.
        actions = [e.actions for e in self.episodes if len(e) and e.outcome is not Outcome.CRASHED]
        contradiction = refute_episodes(space, actions) if actions else None
        if contradiction:
            raise InputError(f"{contradiction} {how_to_declare(space.names)}")

    def in_space(self, space: ActionSpace | None) -> "Dataset":
        """These episodes, declared to be in `space`. Recorded in another, their grippers are converted."""
        if space is None:
            return self
        for episode in self.episodes:
            if len(episode) and episode.dof != space.dof:
                raise InputError(f"The action space has {space.dof} axes, and these episodes {episode.dof}.")
        return self.converted_to(space) if self.space else replace(self, space=space)

    def converted_to(self, space: ActionSpace) -> "Dataset":
        """These episodes with their grippers in the units of `space`, which must move as theirs does."""
        source = self.action_space
        if self.space is None:
            self.check_space()
        if source.means_the_same(space):
            return replace(self, space=space)
        episodes = [
            replace(episode, actions=space.convert(episode.actions, source)) if len(episode) else episode
            for episode in self.episodes
        ]
        return replace(self, episodes=episodes, space=space)

    def unaided(self) -> list[Episode]:
        """The successes and failures that were the policy's own. Any of them can teach a score."""
        return [episode for episode in self.episodes if episode.unaided]

    def labelled(self) -> list[Episode]:
        """Those of `unaided` that were left alone whatever their score.

        Only these can set a threshold, or measure a false-alarm rate.
        """
        pairs = zip(self.episodes, settle_left_alone(self.episodes))
        episodes = [episode for episode, left_alone in pairs if left_alone and episode.unaided]
        if episodes:
            return episodes
        if self.unlabelled():
            raise InputError(f"No episode here can set a threshold. {self.describe_unlabelled()}")
        if any(episode.unaided or episode.outcome in INTERFERED for episode in self.episodes):
            raise InputError(
                "This run's episodes were stopped, retried or handed over, so its high-scoring successes "
                "are missing and its outcomes are not the policy's. Record with no guard, or --on-alarm log."
            )
        raise InputError("There are no finished episodes here.")

    def unlabelled(self) -> list[Episode]:
        """The episodes that ran to their end with no help, and that nobody has marked yet."""
        return [episode for episode in self.episodes if episode.outcome is Outcome.UNLABELLED]

    def describe_unlabelled(self) -> str:
        """How many episodes are unlabelled, which, and how to label them."""
        names = [episode.name for episode in self.unlabelled()]
        return f"Left out {counted(len(names), 'unlabelled episode')}: {some_of(names)}. {HOW_TO_LABEL}"

    def trajectories(self, episodes: Sequence[Episode]) -> list[Trajectory]:
        """Some of this data set's episodes, as the scores read them."""
        space = self.action_space
        return [episode.trajectory(space, self.chunk_steps) for episode in episodes]

    def without_entropy(self) -> "Dataset":
        """These episodes, as if no entropies had been recorded."""
        episodes = [replace(episode, entropy=None) for episode in self.episodes]
        return replace(self, episodes=episodes, entropy_from_safe=False)

    def without_signals(self) -> "Dataset":
        """These episodes, as if nothing had been measured."""
        return replace(self, episodes=[replace(episode, signals={}) for episode in self.episodes])
