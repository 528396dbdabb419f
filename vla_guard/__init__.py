"""A runtime monitor for OpenVLA: action-token logits in, an early alarm out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vla_guard import openvla
from vla_guard.core.errors import GuardWarning, InputError, SetupError, VlaGuardError

if TYPE_CHECKING:
    from vla_guard.calibration import calibrate
    from vla_guard.core.actions import to_executed
    from vla_guard.core.space import BRIDGE, LIBERO, ActionSpace
    from vla_guard.core.verdict import Verdict
    from vla_guard.episodes import Recorder, read_episodes
    from vla_guard.episodes.lerobot import export_lerobot
    from vla_guard.evaluation.evaluating import evaluate
    from vla_guard.guard import Guard
    from vla_guard.rollout.runs import replay, run
    from vla_guard.scoring import WindowScorer, action_entropy

__version__ = "0.1.0"
__all__ = [
    "BRIDGE",
    "LIBERO",
    "ActionSpace",
    "Guard",
    "GuardWarning",
    "InputError",
    "Recorder",
    "SetupError",
    "Verdict",
    "VlaGuardError",
    "WindowScorer",
    "action_entropy",
    "calibrate",
    "evaluate",
    "export_lerobot",
    "openvla",
    "read_episodes",
    "replay",
    "run",
    "to_executed",
]

# Imported on first use, so that a control loop never pays for Arrow or scikit-learn.
_HOMES = {
    "ActionSpace": "core.space",
    "BRIDGE": "core.space",
    "Guard": "guard",
    "LIBERO": "core.space",
    "Recorder": "episodes",
    "Verdict": "core.verdict",
    "WindowScorer": "scoring",
    "action_entropy": "scoring",
    "calibrate": "calibration",
    "evaluate": "evaluation.evaluating",
    "export_lerobot": "episodes.lerobot",
    "read_episodes": "episodes",
    "replay": "rollout.runs",
    "run": "rollout.runs",
    "to_executed": "core.actions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vla_guard' has no attribute {name!r}")
    return getattr(import_module(f"vla_guard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
