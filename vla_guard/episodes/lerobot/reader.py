"""Episodes from a LeRobot data set of format v2.0, v2.1 or v3.0."""

from pathlib import Path

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.errors import InputError
from vla_guard.core.space import MAX_DOF, ActionSpace
from vla_guard.core.space_file import as_space
from vla_guard.core.step import LARGEST_VALUE
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.lerobot.action_space import ask_for_space, find_space
from vla_guard.episodes.lerobot.axes import ACTION_COLUMN, STATE_COLUMN, Axes, read_axes
from vla_guard.episodes.lerobot.frames import Frames, read_frames
from vla_guard.episodes.lerobot.metadata import (
    SPACE_FILE,
    Info,
    ListedEpisode,
    read_info,
    read_listing,
    read_tasks,
)
from vla_guard.episodes.lerobot.outcomes import (
    INTERVENTION_COLUMNS,
    OUTCOME_COLUMNS,
    Label,
    Outcomes,
    ask_for_outcomes,
    find_labels,
)
from vla_guard.episodes.lerobot.state import StateLayout
from vla_guard.episodes.record import Episode, Outcome

_TASK_COLUMNS = ("task", "language_instruction", "prompt")


def read_lerobot(root: Path, space: ActionSpace | None = None, outcomes: Outcomes | None = None) -> Dataset:
    """Read the episodes that are on disk. Videos are not needed.

    Args:
        root: The folder that holds `meta/` and `data/`.
        space: What the actions mean, in place of what the data set's names and numbers suggest.
        outcomes: As for `read_episodes`.

    Raises:
        InputError: With every question at once, if the outcomes or the action space are left open.
    """
    info, listing, tasks = read_info(root), read_listing(root), read_tasks(root)
    on_disk, notes = read_frames(root, _is_wanted)
    episodes = _without_removed(on_disk, info, listing)
    if not episodes:
        raise InputError(f"None of the episodes in {root / 'data'} is one that its meta folder lists.")
    notes += _notes_on_coverage(episodes, len(on_disk), info, listing)

    actions = _read_actions(root, info, episodes)
    states = read_axes(STATE_COLUMN, info, list(episodes.values()))
    if states and not all(_is_usable(rows).all() for rows in states.episodes):
        states = None
        notes.append("the state has gaps, and is left out.")

    questions = []
    labels, label_notes = find_labels(root, episodes, listing, outcomes)
    helped = {index: _intervention(frames) for index, frames in episodes.items()}
    unlabelled = [index for index in episodes if index not in labels]
    # An assisted episode is neither a success nor a failure of the policy's, whatever came of it.
    needed = [index for index in unlabelled if not _any(helped[index])]
    if needed:
        questions.append(ask_for_outcomes(needed, episodes))
    elif unlabelled:
        notes.append(f"{len(unlabelled)} assisted episodes have no outcome, and do not count as done.")

    if (root / SPACE_FILE).is_file():
        space = as_space(root / SPACE_FILE)
    if space is None:
        finding = find_space(actions, states, info.robot_type)
        space = finding.space
        questions += [ask_for_space(finding, actions)] if finding.doubts else []
        notes.append(f"the actions are read as {_describe(space)}. --space can say otherwise.")
    if questions:
        raise InputError(f"{root}: " + "\n\n".join(questions))
    actions = _in_order_of(space, actions, root)

    layout = StateLayout.find(states.names, np.concatenate(states.episodes)) if states else StateLayout()
    read = []
    for place, (index, frames) in enumerate(episodes.items()):
        label = labels.get(index, Label(False))
        episode = Episode(
            name=index,
            task=_task(frames, tasks, listing.get(index)),
            outcome=_outcome(label, _any(helped[index])),
            success=label.success,
            actions=actions.episodes[place],
            signals=layout.signals(states.episodes[place]) if states else {},
            intervention=helped[index],
            left_alone=label.left_alone,
        )
        read.append(episode)
    notes = [f"{root}: {note}" for note in notes + label_notes]
    return Dataset(read, space, notes=notes, control_rate=info.fps)


def _is_wanted(column: str) -> bool:
    is_axes = ACTION_COLUMN.fullmatch(column) or STATE_COLUMN.fullmatch(column)
    return bool(is_axes) or column in ("task_index", *_TASK_COLUMNS, *OUTCOME_COLUMNS)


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
        f"of its {info.total_episodes} episodes are not on disk": (info.total_episodes or 0) - on_disk,
        "episodes that meta/ has dropped are left out": on_disk - len(episodes),
        "episodes have another length than meta/ gives": uneven,
        "episodes change their instruction, and are read under their first": changing,
    }
    return [f"{count} {what}." for what, count in counts.items() if count > 0]


def _read_actions(root: Path, info: Info, episodes: dict[int, Frames]) -> Axes:
    actions = read_axes(ACTION_COLUMN, info, list(episodes.values()))
    if actions is None:
        raise InputError(f"{root} has no numbers in a column action, actions or action.NAME.")
    if len(actions.names) > MAX_DOF:
        raise InputError(f"The actions of {root} have {len(actions.names)} axes. The limit is {MAX_DOF}.")
    for index, rows in zip(episodes, actions.episodes):
        usable = _is_usable(rows)
        if not usable.all():
            raise InputError(f"{root}, episode {index}, frame {usable.argmin()}: an action is NaN or huge.")
    return actions


def _is_usable(rows: Array) -> Array:
    """False for each row that is NaN, infinite or absurdly large, shape (steps,)."""
    return np.abs(rows).max(axis=1) < LARGEST_VALUE


def _in_order_of(space: ActionSpace, actions: Axes, root: Path) -> Axes:
    """A space that uses the data set's own names picks its axes. Any other goes by their order."""
    if set(space.names) <= set(actions.names):
        return actions.select(space.names)
    if space.dof != len(actions.names):
        raise InputError(f"The action space has {space.dof} axes, and {root} has these: {actions.names}.")
    return actions


def _describe(space: ActionSpace) -> str:
    grippers = [f"{name} open at {g.open:g} and closed at {g.closed:g}" for name, g in space.grippers.items()]
    return f"{'targets' if space.absolute else 'moves'}, with {', '.join(grippers) or 'no gripper'}"


def _task(frames: Frames, tasks: dict[int, str], listed: ListedEpisode | None) -> str:
    number = frames["task_index"].flat[0] if "task_index" in frames else 0
    candidates = [tasks.get(number) if "task_index" in frames else None]
    candidates += [frames[column][0] for column in _TASK_COLUMNS if column in frames]
    candidates.append(listed.task if listed else None)
    instructions = [text.strip() for text in candidates if isinstance(text, str) and text.strip()]
    return instructions[0] if instructions else f"task {number}".removesuffix(".0")


def _intervention(frames: Frames) -> Array | None:
    """Where a person had control, shape (steps,)."""
    for column in INTERVENTION_COLUMNS:
        if column in frames and frames[column].ndim == 2:
            return frames[column][:, 0] > 0
    return None


def _any(intervention: Array | None) -> bool:
    return intervention is not None and bool(intervention.any())


def _outcome(label: Label, helped: bool) -> Outcome:
    if label.outcome and label.outcome not in (Outcome.SUCCESS, Outcome.FAILURE):
        return label.outcome
    if helped:
        return Outcome.ASSISTED
    return Outcome.SUCCESS if label.success else Outcome.FAILURE
