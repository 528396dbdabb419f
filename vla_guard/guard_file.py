"""The guard file: versioned YAML that holds nothing but data."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from vla_guard.core.errors import InputError
from vla_guard.core.files import write_atomically
from vla_guard.core.provenance import Provenance
from vla_guard.guard import Fallback, Guard
from vla_guard.scoring import (
    FlipScorer,
    HighestScorer,
    PathScorer,
    Scorer,
    TimerScorer,
    WindowScorer,
    task_key,
)

FORMAT = 1
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 128 << 20, 16, 1_000_000
CONFIGS = Path(__file__).parent / "configs"

_KINDS = {kind.kind: kind for kind in (WindowScorer, FlipScorer, TimerScorer, PathScorer, HighestScorer)}
_SECTIONS = {"format", "threshold", "score", "fallback", "calibrated_on"}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def write_guard(guard: Guard, path: Path) -> None:
    content: dict[str, Any] = {"format": FORMAT, "threshold": guard.threshold}
    if guard.provenance:
        content["calibrated_on"] = asdict(guard.provenance)
    if guard.fallback:
        scorer, threshold, known_tasks = guard.fallback
        content["fallback"] = {
            "threshold": threshold,
            "known_tasks": sorted(known_tasks),
            "score": _plain(scorer),
        }
    # Last, because its stored paths are long and unreadable.
    content["score"] = _plain(guard.scorer)
    text = yaml.dump(
        content, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )
    write_atomically(path, text.encode())


def read_guard(path: Path) -> Guard:
    content = _read(path)
    if content.get("threshold") is None:
        raise InputError(
            f"{path} holds a score but no threshold. Complete it with: "
            f"vla-guard calibrate DATA --config {path} --out guard.yaml"
        )
    with _blaming(path):
        provenance = Provenance.from_dict(content["calibrated_on"]) if "calibrated_on" in content else None
        fallback = None
        if section := content.get("fallback"):
            known_tasks = frozenset(map(task_key, section["known_tasks"]))
            fallback = Fallback(_scorer(section["score"]).for_task(None), _threshold(section), known_tasks)
        guard = Guard(
            _scorer(content["score"]), _threshold(content), fallback=fallback, provenance=provenance
        )
        scorers = [guard.scorer_for(task)[0] for task in ("", *(fallback.known_tasks if fallback else ()))]
        sizes = {part.dof for part in (*scorers, provenance) if part and part.dof}
        if len(sizes) > 1:
            raise InputError(f"Its sections disagree on the number of axes: {sorted(sizes)}.")
        return guard


def read_config(name: str | Path) -> WindowScorer:
    """The paper's score with the parameters in a file, or with its Table A1 ones for a suite's name."""
    shipped = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    path = shipped.get(str(name).lower().replace("-", "_"), Path(name))
    if not path.exists():
        raise InputError(f"The config {name} is neither a file nor one of: {', '.join(shipped)}.")
    content = _read(path)
    with _blaming(path):
        scorer = _scorer(content["score"])
    if type(scorer) is not WindowScorer:
        raise InputError(f"A config must hold the paper's score (kind: entropy), and {path} does not.")
    return scorer


def _plain(scorer: Scorer) -> dict[str, Any]:
    settings = scorer.settings()
    return {"kind": scorer.kind, **settings}


def _scorer(section: dict[str, Any]) -> Scorer:
    settings = dict(section)
    kind = settings.pop("kind")
    if kind not in _KINDS:
        raise InputError(f"The score {kind!r} is not one of: {', '.join(_KINDS)}.")
    if "parts" in settings:
        settings["parts"] = [_scorer(part) for part in settings["parts"]]
    return _KINDS[kind](**settings)


def _threshold(section: dict[str, Any]) -> float:
    # YAML reads 1e-3, with no dot, as text.
    threshold = float(section["threshold"])
    if math.isnan(threshold) or isinstance(section["threshold"], bool):
        raise InputError(f"The threshold must be a number, not {section['threshold']}.")
    return threshold


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"There is no guard file {path}. `vla-guard calibrate DATA --out {path}` writes one."
        )
    with _blaming(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"It is larger than {MAX_BYTES >> 20} MB.")
        text = path.read_bytes()
        _check_size(text)
        content = yaml.load(text, yaml.CSafeLoader)
        if not isinstance(content, dict) or "format" not in content:
            raise InputError("It has no format version.")
        if content["format"] != FORMAT:
            raise InputError(
                f"It has format {content['format']!r}; this vla-guard reads {FORMAT}. Upgrade it."
            )
        if unknown := content.keys() - _SECTIONS:
            raise InputError(f"It has an unknown section, {unknown.pop()!r}.")
        return content


def _check_size(text: bytes) -> None:
    """Refuse, before anything is built, YAML that would expand or recurse without bound."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"It has an alias, over {MAX_DEPTH} levels or over {MAX_VALUES:,} values.")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        cause = f"It lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} is not a usable guard file. {cause.rstrip('.')}. `vla-guard calibrate` writes a new one."
        ) from error
