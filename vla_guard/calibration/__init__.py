"""Calibration: from recorded episodes to a guard. Start reading at `fitting.calibrate`."""

from vla_guard.calibration.fitting import DEFAULT_RATE, Calibration, calibrate, with_false_alarms

__all__ = ["DEFAULT_RATE", "Calibration", "calibrate", "with_false_alarms"]
