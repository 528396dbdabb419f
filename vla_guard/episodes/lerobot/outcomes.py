"""How each episode of a LeRobot data set ended: from its columns or from the user, and never by a guess."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.episodes.lerobot.frames import Frames
from vla_guard.episodes.lerobot.metadata import OUTCOMES_FILE
from vla_guard.episodes.record import Outcome

# "success", "failure", "failed=3,7-9", "succeeded=0-2", a CSV file, or True or False by episode index.
Outcomes = str | Path | Mapping[int, bool]

SUCCESS_COLUMNS = ("next.success", "success", "is_success", "is_episode_successful", "episode_success")
REWARD_COLUMNS = ("next.reward", "reward")
INTERVENTION_COLUMNS = ("intervention", "is_intervention", "complementary_info.is_intervention")
OUTCOME_COLUMNS = (*SUCCESS_COLUMNS, *REWARD_COLUMNS, *INTERVENTION_COLUMNS)
MAX_FILE_BYTES = 64 << 20

_FOR_ALL = {"success": True, "failure": False}
_YES_OR_NO = {**_FOR_ALL, "1": True, "0": False, "true": True, "false": False, "yes": True, "no": False}
_LIST = re.compile(r"(failed|succeeded)=(.*)")
_SPAN = re.compile(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*")
_HOW_TO_SAY = (
    "Say how they ended with --outcomes (outcomes= in Python): success if all did, as demonstrations do; "
    "failure; failed=3,7-9 if the rest succeeded; or a CSV file with the columns episode and success, "
    f"which is also found as {OUTCOMES_FILE} in the data set."
)


class Label(NamedTuple):
    """How one episode ended. The fields are those of `Episode`."""

    success: bool
    outcome: Outcome | None = None
    left_alone: bool | None = None


def names_episodes(outcomes: Outcomes | None) -> bool:
    """Whether `outcomes` goes by episode index, and so can hold for one data set only."""
    return outcomes is not None and not (isinstance(outcomes, str) and outcomes.lower() in _FOR_ALL)


def find_labels(
    root: Path, episodes: Mapping[int, Frames], listed: Collection[int], outcomes: Outcomes | None
) -> tuple[dict[int, Label], list[str]]:
    """The label of every episode that has one, and notes.

    What the user says of single episodes comes first, then the data set's file of outcomes, then its
    columns, and last a word of the user's for all episodes.

    Args:
        listed: The episodes that `meta/` lists, which a partial download may lack.
    """
    labels, notes = _from_columns(episodes)
    if (root / OUTCOMES_FILE).is_file():
        labels |= _from_file(root / OUTCOMES_FILE)
    if outcomes is None:
        return labels, notes
    if not names_episodes(outcomes):
        word = Label(_FOR_ALL[str(outcomes).lower()])
        others = [index for index, label in labels.items() if label.success != word.success]
        if others:
            notes.append(f"the data says otherwise than {outcomes!r} of {len(others)} episodes, and holds.")
        return dict.fromkeys(episodes, word) | labels, notes

    for index, label in _from_user(outcomes, {*episodes, *listed}).items():
        # That an episode was stopped or helped stays true, whatever came of it.
        recorded = labels.get(index, label)
        labels[index] = label if label.outcome else recorded._replace(success=label.success)
    return labels, []


def ask_for_outcomes(unlabelled: list[int], episodes: Mapping[int, Frames]) -> str:
    which = "its episodes" if len(unlabelled) == len(episodes) else f"the episodes {unlabelled[:20]}"
    question = f"It does not say whether {which} succeeded."
    reward = _first_column(REWARD_COLUMNS, episodes)
    if reward:
        values = np.concatenate([frames[reward] for frames in episodes.values()])
        question += f" Its {reward} runs from {values.min():g} to {values.max():g}, which shows no outcome."
    return f"{question} {_HOW_TO_SAY}"


def write_labels(path: Path, labels: Sequence[Label]) -> None:
    """A file of outcomes, for episodes that count from 0."""
    lines = ["episode,success,outcome,left_alone"]
    for index, (success, outcome, left_alone) in enumerate(labels):
        alone = "" if left_alone is None else int(left_alone)
        lines.append(f"{index},{int(success)},{outcome.value if outcome else ''},{alone}")
    path.write_text("\n".join(lines) + "\n")


def _first_column(names: tuple[str, ...], episodes: Mapping[int, Frames]) -> str | None:
    for name in names:
        if all(name in frames and frames[name].ndim == 2 for frames in episodes.values()):
            return name
    return None


def _from_columns(episodes: Mapping[int, Frames]) -> tuple[dict[int, Label], list[str]]:
    column = _first_column(SUCCESS_COLUMNS, episodes)
    if column:
        # As in LeRobot's own evaluation, an episode succeeded if any of its frames did.
        flags = {index: frames[column][~np.isnan(frames[column])] for index, frames in episodes.items()}
        known = {index: rows for index, rows in flags.items() if len(rows) and np.isin(rows, (0, 1)).all()}
        labels = {index: Label(bool(rows.any())) for index, rows in known.items()}
        if labels and not any(label.success for label in labels.values()):
            return labels, [f"{column} is never true. If that is wrong, say so with --outcomes failed=..."]
        return labels, []

    column = _first_column(REWARD_COLUMNS, episodes)
    if column is None:
        return {}, []
    rewards = {index: frames[column] for index, frames in episodes.items()}
    # A shaped or staged reward, one for staying alive, or a column of zeros says nothing of success.
    is_sparse = set(np.unique(np.concatenate(list(rewards.values())))) == {0, 1}
    if not is_sparse or any(rows[0].any() and not rows[-1].any() for rows in rewards.values()):
        return {}, []
    labels = {index: Label(bool(rows.any())) for index, rows in rewards.items()}
    return labels, [f"an episode whose {column} reaches 1 is read as a success."]


def _from_user(outcomes: Outcomes, indices: set[int]) -> dict[int, Label]:
    listing = _LIST.fullmatch(outcomes) if isinstance(outcomes, str) else None
    if listing:
        named = _parse_indices(listing[2], indices)
        return {index: Label((index in named) == (listing[1] == "succeeded")) for index in indices}
    if isinstance(outcomes, Mapping) and all(value in (True, False) for value in outcomes.values()):
        labels = {index: Label(bool(success)) for index, success in outcomes.items()}
    elif isinstance(outcomes, str | Path) and Path(outcomes).is_file():
        labels = _from_file(Path(outcomes))
    else:
        raise InputError(f"The outcomes {str(outcomes)[:80]!r} are not understood. {_HOW_TO_SAY}")
    unknown = [index for index in labels if index not in indices]
    if unknown:
        raise InputError(f"There is no episode {unknown[0]!r} to give an outcome. They count from 0.")
    return labels


def _parse_indices(text: str, indices: set[int]) -> set[int]:
    named: set[int] = set()
    for piece in [] if text.strip() in ("", "none") else text.split(","):
        span = _SPAN.fullmatch(piece)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, -1)
        if last < first or not {first, last} <= indices:
            raise InputError(f"{piece!r} is no episode, nor a range, from {min(indices)} to {max(indices)}.")
        named |= {index for index in indices if first <= index <= last}
    return named


def _from_file(path: Path) -> dict[int, Label]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB, so it is no list of outcomes.")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").lower().splitlines()
    rows = csv.DictReader((re.sub(r"[;\t]", ",", line).replace(" ", "") for line in lines), restval="")
    labels: dict[int, Label] = {}
    try:
        for row in rows:
            cell = row.get("episode", row.get("episode_index", ""))
            if cell == row["success"] == "":
                continue
            if int(cell) in labels:
                raise ValueError("an episode is listed twice")
            labels[int(cell)] = Label(
                success=_YES_OR_NO[row["success"]],
                outcome=Outcome(row["outcome"]) if row.get("outcome") else None,
                left_alone=_YES_OR_NO[row["left_alone"]] if row.get("left_alone") else None,
            )
    except (KeyError, ValueError, csv.Error) as error:
        raise InputError(
            f"{path}, line {rows.line_num}: under the header episode,success each line needs an episode's "
            "index, once, and 1 or 0."
        ) from error
    return labels
