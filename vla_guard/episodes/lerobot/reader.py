"""Episodes from a LeRobot data set of format v2.0, v2.1 or v3.0."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import as_space, how_to_declare
from vla_guard.core.step import LARGEST_VALUE, Signals
from vla_guard.core.wording import counted
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.lerobot.action_space import axes_of, space_from_metadata
from vla_guard.episodes.lerobot.axes import ACTION_COLUMN, STATE_COLUMN, Axes, read_axes
from vla_guard.episodes.lerobot.frames import Frames, read_frames
from vla_guard.episodes.lerobot.metadata import (
    OUTCOMES_FILE,
    SPACE_FILE,
    SUCCESS_COLUMNS,
    Info,
    ListedEpisode,
    read_info,
    read_listing,
    read_tasks,
)
from vla_guard.episodes.lerobot.outcomes import REWARD_COLUMNS, recorded_successes
from vla_guard.episodes.lerobot.state import State, state_layout
from vla_guard.episodes.outcomes import with_own_outcomes
from vla_guard.episodes.record import Episode, Outcome

_TASK_COLUMNS = ("task", "language_instruction", "prompt")
_INTERVENTION_COLUMNS = ("intervention", "is_intervention", "complementary_info.is_intervention")
_OTHER_COLUMNS = (
    "task_index",
    "retry",
    *_TASK_COLUMNS,
    *_INTERVENTION_COLUMNS,
    *SUCCESS_COLUMNS,
    *REWARD_COLUMNS,
)


def read_lerobot(
    root: Path, space: ActionSpace | None = None, state: State | None = None, unnamed_task: str = "task"
) -> Dataset:
    """Read the episodes that are on disk. Videos are not needed.

    Args:
        root: The folder that holds `meta/` and `data/`.
        space: What the actions mean, where the data set has no file that says.
        state: How the state vector is laid out, in place of what its axes' names say.
        unnamed_task: What to call a task that has no instruction, before its number.

    Raises:
        InputError: If nothing says what the actions mean. It holds a space file to fill in.
    """
    info, tasks = read_info(root), read_tasks(root)
    listing, listing_notes = read_listing(root)
    on_disk, notes = read_frames(root, _is_wanted)
    episodes = _without_removed(on_disk, info, listing)
    if not episodes:
        raise InputError(f"None of the episodes in {root / 'data'} is one that its meta folder lists.")
    notes += _notes_on_coverage(episodes, len(on_disk), info, listing) + listing_notes

    actions = _read_actions(root, info, episodes)
    states = None if state == "none" else read_axes(STATE_COLUMN, info, list(episodes.values()))
    if states and not all(_is_usable(rows).all() for rows in states.episodes):
        states = None
        notes.append("the state has gaps, and is left out.")
    if (root / SPACE_FILE).is_file():
        space = as_space(root / SPACE_FILE)
    space = space or _settled_space(root, info, actions, states)
    actions = _in_order_of(space, actions, root)
    if states and space.feedback == "joints" and set(actions.names) <= set(states.names):
        states = states.select(actions.names)

    signals: list[Signals] = [{} for _ in episodes]
    if states:
        layout, state_notes = state_layout(states, state)
        signals = [layout.signals(rows) for rows in states.episodes]
        notes += state_notes
    successes, outcome_notes = recorded_successes(episodes, listing)

    read = []
    for place, (index, frames) in enumerate(episodes.items()):
        episode = Episode(
            name=index,
            task=_task(frames, tasks, listing.get(index), unnamed_task),
            outcome=Outcome.UNLABELLED,
            success=None,
            actions=actions.episodes[place],
            signals=signals[place],
        )
        read.append(_with_interventions(episode, frames).labelled(successes[index]))
    absent = sorted({*listing, *on_disk} - set(episodes))
    data = Dataset(read, space, notes=notes + outcome_notes, control_rate=info.fps, absent=absent)
    return with_own_outcomes(data, root / OUTCOMES_FILE)


def _is_wanted(column: str) -> bool:
    return bool(ACTION_COLUMN.fullmatch(column) or STATE_COLUMN.fullmatch(column)) or column in _OTHER_COLUMNS


def _without_removed(
    episodes: dict[int, Frames], info: Info, listing: dict[int, ListedEpisode]
) -> dict[int, Frames]:
    """Deleting or re-recording an episode can leave its frames behind."""
    lists_all = bool(listing) and len(listing) == info.total_episodes
    discarded = set(info.discarded_episode_indices)
    return {
        index: frames
        for index, frames in episodes.items()
        if index not in discarded and (index in listing or not lists_all)
    }


def _notes_on_coverage(
    episodes: dict[int, Frames], on_disk: int, info: Info, listing: dict[int, ListedEpisode]
) -> list[str]:
    uneven = changing = 0
    for index, frames in episodes.items():
        length = len(next(iter(frames.values()), ()))
        uneven += index in listing and listing[index].length not in (None, length)
        changing += len(np.unique(frames.get("task_index", ()))) > 1
    counts = {
        "not on disk": (info.total_episodes or 0) - on_disk,
        "dropped from meta/, and left out": on_disk - len(episodes),
        "of another length than meta/ gives": uneven,
        "with several instructions, read under the first": changing,
    }
    return [f"{counted(count, 'episode')} {what}." for what, count in counts.items() if count > 0]


def _read_actions(root: Path, info: Info, episodes: dict[int, Frames]) -> Axes:
    actions = read_axes(ACTION_COLUMN, info, list(episodes.values()))
    if actions is None:
        raise InputError(f"{root} has no numbers in a column action, actions or action.NAME.")
    for index, rows in zip(episodes, actions.episodes):
        usable = _is_usable(rows)
        if not usable.all():
            raise InputError(f"{root}, episode {index}, frame {usable.argmin()}: an action is NaN or huge.")
    return actions


def _is_usable(rows: Array) -> Array:
    """False for each row that is NaN, infinite or absurdly large, shape (steps,)."""
    return np.abs(rows).max(axis=1) < LARGEST_VALUE


def _settled_space(root: Path, info: Info, actions: Axes, states: Axes | None) -> ActionSpace:
    """The space that the metadata settles. Where it settles none, the user is asked for one."""
    rows = np.concatenate(actions.episodes)
    space = space_from_metadata(info.robot_type, actions.names, states.names if states else [], rows)
    if space:
        return space
    ranges = zip(actions.names, rows.min(axis=0), rows.max(axis=0))
    lines = [
        f"{root} does not say what its actions mean. Its axes run:",
        *(f"  {name!r}: {low:.4g} to {high:.4g}" for name, low, high in ranges),
        "Name only the axes that were sent to the arm, if it holds several forms of action or whole chunks.",
        f"The file below is also found as {SPACE_FILE} in the data set.",
        how_to_declare(actions.names),
    ]
    raise InputError("\n".join(lines))


def _in_order_of(space: ActionSpace, actions: Axes, root: Path) -> Axes:
    """A space that uses the data set's own names picks its axes. Any other goes by their order."""
    chosen = axes_of(space, actions.names)
    if chosen is None and space.dof != len(actions.names):
        raise InputError(f"The action space has {space.dof} axes, and {root} has these: {actions.names}.")
    return actions.select(chosen) if chosen else actions


def _task(frames: Frames, tasks: dict[int, str], listed: ListedEpisode | None, unnamed_task: str) -> str:
    """The first frame's instruction, from whichever of its usual places has one."""
    number = frames["task_index"].flat[0] if "task_index" in frames else 0
    candidates = [tasks.get(number) if "task_index" in frames else None]
    candidates += [frames[column][0] for column in _TASK_COLUMNS if column in frames]
    candidates.append(listed.task if listed else None)
    instructions = [text.strip() for text in candidates if isinstance(text, str) and text.strip()]
    return instructions[0] if instructions else f"{unnamed_task} {number}".removesuffix(".0")


def _with_interventions(episode: Episode, frames: Frames) -> Episode:
    """`episode` with the steps at which the policy did not have control, and the outcome that follows."""
    steered, retrying = _flags(frames, _INTERVENTION_COLUMNS), _flags(frames, ("retry",))
    if retrying is not None and retrying.any():
        episode = replace(episode, outcome=Outcome.RETRIED, intervention=retrying, retrying=retrying)
    if steered is None:
        return episode
    intervention = steered if retrying is None else steered | retrying
    outcome = Outcome.ASSISTED if steered.any() else episode.outcome
    return replace(episode, outcome=outcome, intervention=intervention)


def _flags(frames: Frames, columns: tuple[str, ...]) -> Array | None:
    """The first of these columns that the episode has, as booleans of shape (steps,)."""
    for column in columns:
        if column in frames and frames[column].ndim == 2:
            return frames[column][:, 0] > 0
    return None
