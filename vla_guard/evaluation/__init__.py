"""Is a guard worth turning on? Its measures beside a timer's, and the paper's study."""

from vla_guard.evaluation.evaluating import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
