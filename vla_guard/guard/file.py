"""The guard file: versioned YAML that holds nothing but data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from pydantic import ValidationError

from vla_guard.core.errors import InputError
from vla_guard.core.files import check_replaceable, write_atomically
from vla_guard.core.provenance import Provenance
from vla_guard.core.space import ActionSpace
from vla_guard.core.space_file import stored_space
from vla_guard.core.tasks import task_key
from vla_guard.guard.rules import Rule
from vla_guard.guard.schema import Format1File, GuardFile, RuleSection
from vla_guard.scoring import WindowScorer
from vla_guard.scoring.kinds import OwnScores, build_score, classes_in, describe_score

FORMAT = 3
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 128 << 20, 16, 1_000_000
CONFIGS = Path(__file__).parents[1] / "configs"
READY_GUARDS = Path(__file__).parent / "ready"
# Every guard file that vla-guard has written begins so, under any comments that were added since.
SIGNATURE = rb"\A(#.*\n|\s)*format: \d+\s+threshold: .*\s+(space|calibrated_on|fallback|tasks|score):"


class GuardContents(NamedTuple):
    rules: Sequence[Rule]
    space: ActionSpace | None
    provenance: Provenance | None


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _numpy_type in (np.ndarray, np.generic):
    _Dumper.add_multi_representer(_numpy_type, lambda dumper, value: dumper.represent_data(value.tolist()))


def find_guard(source: str | Path) -> Path:
    """The file named `source` or else, if that is a suite's name, the guard that ships for it."""
    if Path(source).is_file():
        return Path(source)
    ready = _shipped(READY_GUARDS)
    if _suite_name(source) in ready:
        return ready[_suite_name(source)]
    choices = f" These need no file: {', '.join(ready)}." if ready else ""
    raise InputError(
        f"There is no guard file {source}. `vla-guard calibrate DATA --out {source}` writes one.{choices}"
    )


def check_guard_path(path: Path) -> None:
    """Refuse a path at which writing a guard would destroy something else."""
    check_replaceable(path, SIGNATURE, "a guard file")


def write_guard(contents: GuardContents, path: Path) -> None:
    """Write the file, unless it would not load again."""
    check_guard_path(path)
    best, *alternatives = map(_describe_rule, contents.rules)
    content: dict[str, Any] = {"format": FORMAT, "threshold": best.pop("threshold")}
    if contents.space:
        content["space"] = contents.space.as_dict()
    if contents.provenance:
        content["calibrated_on"] = asdict(contents.provenance)
    content |= {**best, "alternatives": alternatives, "complete": True}
    with _explaining(f"This guard cannot be saved as {path}"):
        text = _dump(content)
        _build(_parse(text), _score_classes(contents.rules))
    write_atomically(path, text)


def read_guard(path: Path, own_scores: OwnScores = ()) -> GuardContents:
    with _explaining(f"{path} is not a usable guard file"):
        content = _read(path)
        if content.get("threshold") is None and "score" in content:
            raise InputError(
                "It holds a score but no threshold. Complete it with: "
                f"vla-guard calibrate DATA --config {path} --out guard.yaml"
            )
        return _build(content, own_scores)


def has_rules(path: Path, rules: Sequence[Rule]) -> bool:
    """Whether the guard file at `path` holds the same scores and thresholds as `rules`."""
    try:
        stored = read_guard(path, _score_classes(rules)).rules
    except InputError:
        return False
    return _dump([*map(_describe_rule, stored)]) == _dump([*map(_describe_rule, rules)])


def read_config(name: str | Path) -> WindowScorer:
    """The paper's score with the parameters in a file, or with its Table A1 ones for a suite's name."""
    shipped = _shipped(CONFIGS)
    path = shipped.get(_suite_name(name), Path(name))
    if not path.is_file():
        raise InputError(f"The config {name} is neither a file nor one of: {', '.join(shipped)}.")
    with _explaining(f"{path} is not a usable config"):
        scorer = build_score(_read(path)["score"])
    if type(scorer) is not WindowScorer:
        raise InputError(f"A config must hold the paper's score (kind: entropy), and {path} does not.")
    return scorer


def _dump(content: object) -> bytes:
    return yaml.dump(
        content, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    ).encode()


def _score_classes(rules: Sequence[Rule]) -> OwnScores:
    return [score for rule in rules for score in classes_in(rule.scorer)]


def _shipped(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _suite_name(name: str | Path) -> str:
    return str(name).lower().replace("-", "_")


def _describe_rule(rule: Rule) -> dict[str, Any]:
    section: dict[str, Any] = {"threshold": rule.threshold}
    section["tasks"] = None if rule.tasks is None else sorted(rule.tasks)
    if rule.success_peaks:
        section["success_peaks"] = rule.success_peaks
    section["score"] = describe_score(rule.scorer)
    return section


def _build(content: dict[str, Any], own_scores: OwnScores) -> GuardContents:
    if content["format"] == 1:
        file = Format1File.model_validate(content).migrated()
    elif content.get("complete") is not True:
        raise InputError("It is cut short: its last line, `complete: true`, is missing")
    else:
        file = GuardFile.model_validate(content)
    rules = [_build_rule(section, own_scores) for section in (file, *file.alternatives)]
    if all(rule.tasks is not None for rule in rules):
        raise InputError("It has no rule for tasks that it does not know")
    space = stored_space(file.space)
    # Each scorer is started for each of its tasks, so that a gap shows now and not on the robot.
    scorers = [rule.scorer.for_task(task) for rule in rules for task in rule.tasks or [None]]
    sizes = {part.dof for part in (*scorers, space, file.calibrated_on) if part and part.dof is not None}
    if len(sizes) > 1:
        raise InputError(f"Its sections disagree on the number of axes: {sorted(sizes)}")
    return GuardContents(rules, space, file.calibrated_on)


def _build_rule(section: RuleSection, own_scores: OwnScores) -> Rule:
    tasks = None if section.tasks is None else frozenset(map(task_key, section.tasks))
    scorer = build_score(section.score, own_scores)
    return Rule(scorer, section.threshold, tasks, tuple(section.success_peaks))


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _parse(file.read(MAX_BYTES + 1))


def _parse(text: bytes) -> dict[str, Any]:
    if len(text) > MAX_BYTES:
        raise InputError(f"It is larger than {MAX_BYTES >> 20} MB")
    if text.rstrip().endswith(b":"):
        raise InputError("It is cut short")
    _check_size(text)
    content = yaml.load(text, yaml.CSafeLoader)
    if not isinstance(content, dict) or "format" not in content:
        raise InputError("It has no format version")
    if content["format"] not in range(1, FORMAT + 1):
        raise InputError(f"It has format {content['format']!r}; this vla-guard reads {FORMAT}. Upgrade it")
    return content


def _check_size(text: bytes) -> None:
    """Refuse, before anything is built, YAML that would expand or recurse without bound."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"It has an alias, over {MAX_DEPTH} levels or over {MAX_VALUES:,} values")


@contextmanager
def _explaining(headline: str) -> Iterator[None]:
    """Turn whatever bad data raises into one short `InputError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "The file"
        raise InputError(f"{headline}. {place}: {first['msg']}.") from error
    except KeyError as error:
        raise InputError(f"{headline}. It lacks {error}.") from error
    except (yaml.YAMLError, ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"{headline}. {cause.rstrip('.')}.") from error
