"""A score as plain data, and back. Data names a score by its kind, and never says where to find code."""

from collections.abc import Sequence
from typing import Any

from vla_guard.core.errors import InputError
from vla_guard.scoring.deadline import DeadlineScorer
from vla_guard.scoring.evidence import EvidenceScorer
from vla_guard.scoring.features import FeatureScorer
from vla_guard.scoring.format_1 import HighestScorer, PathScorer
from vla_guard.scoring.scorer import Scorer
from vla_guard.scoring.timer import TimerScorer
from vla_guard.scoring.window import FlipScorer, WindowScorer

BUILT_IN: dict[str, type[Scorer]] = {
    score.kind: score
    for score in (
        EvidenceScorer,
        DeadlineScorer,
        FeatureScorer,
        WindowScorer,
        FlipScorer,
        TimerScorer,
        PathScorer,
        HighestScorer,
    )
}

# A user's own scores, as classes or as objects of them.
OwnScores = Sequence[type[Scorer] | Scorer]


def describe_score(scorer: Scorer) -> dict[str, Any]:
    """The score's kind and settings. A setting named `parts` holds further scores."""
    if BUILT_IN.get(scorer.kind, type(scorer)) is not type(scorer):
        raise InputError(f"{type(scorer).__name__} needs another kind, as {scorer.kind!r} is a built-in one.")
    settings = dict(scorer.settings())
    if "parts" in settings:
        settings["parts"] = [describe_score(part) for part in settings["parts"]]
    return {"kind": scorer.kind, **settings}


def build_score(description: dict[str, Any], own_scores: OwnScores = ()) -> Scorer:
    """The inverse of `describe_score`, for the built-in kinds and those of `own_scores`."""
    own = {score.kind: score if isinstance(score, type) else type(score) for score in own_scores}
    kinds = own | BUILT_IN
    settings = dict(description)
    kind = settings.pop("kind")
    if kind not in kinds:
        raise InputError(
            f"The score {kind!r} is not one of: {', '.join(kinds)}. If it is your own, pass its class: "
            "Guard.load(path, scores=[...]), or --score MODULE:CLASS"
        )
    if "parts" in settings:
        settings["parts"] = [build_score(part, own_scores) for part in settings["parts"]]
    return kinds[kind](**settings)


def classes_in(scorer: Scorer) -> list[type[Scorer]]:
    """The class of `scorer`, and those of the scores inside it."""
    parts = scorer.settings().get("parts", ())
    return [type(scorer), *(inner for part in parts for inner in classes_in(part))]
