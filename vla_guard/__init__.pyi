from . import openvla as openvla
from .calibration import calibrate as calibrate
from .core.actions import to_executed as to_executed
from .core.errors import GuardWarning as GuardWarning
from .core.errors import InputError as InputError
from .core.errors import SetupError as SetupError
from .core.errors import VlaGuardError as VlaGuardError
from .core.presets import BRIDGE as BRIDGE
from .core.presets import LIBERO as LIBERO
from .core.space import ActionSpace as ActionSpace
from .core.verdict import AlarmKind as AlarmKind
from .core.verdict import Verdict as Verdict
from .episodes import read_episodes as read_episodes
from .episodes.lerobot import export_lerobot as export_lerobot
from .evaluation.evaluating import evaluate as evaluate
from .guard import Guard as Guard
from .rollout.runs import replay as replay
from .rollout.runs import run as run
from .scoring import WindowScorer as WindowScorer
from .scoring import action_entropy as action_entropy
from .supervisor import Recorder as Recorder

__version__: str
