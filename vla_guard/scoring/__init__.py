"""Scores that turn a stream of actions and entropies into risk, each at a bounded cost per step."""

from vla_guard.scoring.deadline import DeadlineScorer
from vla_guard.scoring.entropy import action_entropy
from vla_guard.scoring.evidence import EvidenceScorer
from vla_guard.scoring.features import FeatureScorer
from vla_guard.scoring.format_1 import HighestScorer, PathScorer
from vla_guard.scoring.scorer import Explanation, Scorer
from vla_guard.scoring.timer import TimerScorer
from vla_guard.scoring.window import FlipScorer, WindowScorer

__all__ = [
    "DeadlineScorer",
    "EvidenceScorer",
    "Explanation",
    "FeatureScorer",
    "FlipScorer",
    "HighestScorer",
    "PathScorer",
    "Scorer",
    "TimerScorer",
    "WindowScorer",
    "action_entropy",
]
