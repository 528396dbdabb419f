"""From recorded episodes to a guard."""

from vla_guard.calibration.fitting import DEFAULT_RATE, Calibration, calibrate, with_false_alarms

__all__ = ["DEFAULT_RATE", "Calibration", "calibrate", "with_false_alarms"]
