"""Labelling episodes after they were recorded: `--outcomes`, and files of outcomes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vla_guard.core.errors import InputError
from vla_guard.core.wording import counted, some_of
from vla_guard.episodes.columns import read_columns
from vla_guard.episodes.dataset import HOW_TO_LABEL, Dataset
from vla_guard.episodes.record import Episode, Outcome

Name = str | int
# "success", "failure", "failed=3,7-9", "succeeded=0-2", a CSV file, or True or False for each episode.
Outcomes = str | Path | Mapping[int, bool] | Mapping[str, bool]

# A file of outcomes under this name, in a run's folder, is always read with the run.
RUN_OUTCOMES_FILE = "outcomes.csv"
_FOR_ALL = {"success": True, "failure": False}
YES_OR_NO = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "success"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "failure"), False),
}
_COLUMNS = {name: name for name in ("episode", "success", "outcome", "left_alone")}
_COLUMNS["episode_index"] = "episode"
_LIST = re.compile(r"\s*(failed|succeeded)\s*=(.*)", re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,18})\s*-\s*(\d{1,18})")
# A spreadsheet may save 3 as 3.0 or 3,0.
_WHOLE_NUMBER = re.compile(r"(\d{1,18})([.,]0)?")


class Label(NamedTuple):
    """What is said of one episode. The fields are those of `Episode`, and None says nothing."""

    success: bool | None
    outcome: Outcome | None = None
    left_alone: bool | None = None


def names_episodes(outcomes: Outcomes | None) -> bool:
    """Whether `outcomes` names single episodes, and so can hold for one data set only."""
    return outcomes is not None and not (isinstance(outcomes, str) and outcomes.lower() in _FOR_ALL)


def with_outcomes(data: Dataset, outcomes: Outcomes | None) -> Dataset:
    """`data` with the user's labels.

    An episode that is named gets that label, whatever was recorded. A word for all episodes, or for the
    rest of them, labels only those that have no label.
    """
    if outcomes is None:
        return data
    known = {_key(episode.name) for episode in data.episodes} | set(data.absent)
    named, rest = _parse(outcomes, known)
    episodes, changed, kept = [], [], []
    for episode in data.episodes:
        label = named.get(_key(episode.name))
        if label:
            if None not in (episode.success, label.success) and episode.success != label.success:
                changed.append(episode.name)
            episode = _relabel(episode, label)
        elif episode.success is None:
            episode = episode.labelled(rest)
        elif rest not in (None, episode.success) and episode.unaided:
            kept.append(episode.name)
        episodes.append(episode)

    # An earlier note on unlabelled episodes would no longer be true.
    notes = [note for note in data.notes if not note.endswith(HOW_TO_LABEL)]
    if changed:
        notes.append(f"The outcomes given overrule what was recorded of: {some_of(changed)}.")
    if kept:
        recorded = "failure" if rest else "success"
        notes.append(f"The data records {counted(len(kept), recorded)}, kept as such: {some_of(kept)}.")
    return replace(data, episodes=episodes, notes=notes)


def with_own_outcomes(data: Dataset, file: Path) -> Dataset:
    """`data` with the labels in the file of outcomes that is kept with it, if there is one."""
    return with_outcomes(data, file) if file.is_file() else data


def write_labels(path: Path, labels: Sequence[Label]) -> None:
    """Write a file of outcomes for episodes that are numbered from 0."""
    lines = ["episode,success,outcome,left_alone"]
    for index, (success, outcome, left_alone) in enumerate(labels):
        cells = [index, success, outcome and outcome.value, left_alone]
        lines.append(",".join("" if cell is None else str(cell).lower() for cell in cells))
    path.write_text("\n".join(lines) + "\n")


def _key(name: Name) -> Name:
    """A name that is a number, as that number, so that 3 finds a run's episode 000003."""
    number = _WHOLE_NUMBER.fullmatch(str(name))
    return int(number[1]) if number else str(name)


def _relabel(episode: Episode, label: Label) -> Episode:
    # A label can add that an episode was stopped or helped, and can never take that away.
    if label.outcome not in (None, Outcome.SUCCESS, Outcome.FAILURE, Outcome.UNLABELLED):
        episode = replace(episode, outcome=label.outcome)
    if label.left_alone is not None:
        episode = replace(episode, left_alone=label.left_alone)
    return episode if label.success is None else episode.labelled(label.success)


def _parse(outcomes: Outcomes, known: Collection[Name]) -> tuple[dict[Name, Label], bool | None]:
    """The labels of the episodes that `outcomes` names, and whether the rest succeeded, if it says."""
    if not names_episodes(outcomes):
        return {}, _FOR_ALL[str(outcomes).lower()]
    listing = _LIST.fullmatch(outcomes) if isinstance(outcomes, str) else None
    rest = None
    if listing:
        rest = listing[1].lower() == "failed"
        labels = dict.fromkeys(_parse_list(listing[2], known), Label(not rest))
    elif isinstance(outcomes, Mapping) and all(np.isin(value, (0, 1)) for value in outcomes.values()):
        labels = {_key(name): Label(bool(success)) for name, success in outcomes.items()}
    elif isinstance(outcomes, str | Path) and Path(outcomes).is_file():
        labels = _read_file(Path(outcomes))
    else:
        raise InputError(f"The outcomes {str(outcomes)[:80]!r} are not understood. {HOW_TO_LABEL}")

    for name in labels:
        if name not in known:
            examples = some_of(sorted(known, key=lambda name: (isinstance(name, str), name)))
            where = "The outcomes name" if isinstance(outcomes, Mapping) else f"{outcomes} names"
            raise InputError(f"{where} an episode {name!r}, and there is none. The episodes are {examples}.")
    return labels, rest


def _parse_list(text: str, known: Collection[Name]) -> list[Name]:
    """The episodes in a list of names, numbers and ranges, such as 3,7-9."""
    names: list[Name] = []
    for piece in [] if text.strip() in ("", "none") else map(str.strip, text.split(",")):
        span = _RANGE.fullmatch(piece)
        if span and piece not in known and int(span[1]) <= int(span[2]):
            first, last = int(span[1]), int(span[2])
            names += [first, last, *(name for name in known if isinstance(name, int) and first < name < last)]
        else:
            names.append(_key(piece))
    return names


def _read_file(path: Path) -> dict[Name, Label]:
    columns = read_columns(path, _COLUMNS.get, "episode and success", text_columns=_COLUMNS)
    if not {"episode", "success"} <= set(columns.values):
        raise InputError(f"{path} needs the columns episode and success.")
    labels: dict[Name, Label] = {}
    for index, row in enumerate(columns.rows):
        name = _key(columns.text("episode", index))
        if name == "" or name in labels:
            cause = "the episode is empty" if name == "" else f"the episode {name} is listed twice"
            raise InputError(f"{path}, row {row}: {cause}.")
        success, outcome, left_alone = (columns.text(field, index) for field in Label._fields)
        labels[name] = Label(
            success=parse_yes_or_no(success, f"{path}, row {row}: success"),
            # A column of this name may as well hold the user's own remarks.
            outcome=next((known for known in Outcome if known.value == outcome.lower()), None),
            left_alone=parse_yes_or_no(left_alone, f"{path}, row {row}: left_alone"),
        )
    return labels


def parse_yes_or_no(cell: object, what: str) -> bool | None:
    """A cell as True or False, or None if it is empty. `what` names the cell in an error."""
    text = "" if cell is None else str(cell).strip().lower()
    if text in ("", "nan"):
        return None
    if text not in YES_OR_NO:
        raise InputError(f"{what} is {str(cell)[:40]!r}. It must be 1, 0, true, false or empty.")
    return YES_OR_NO[text]
