"""From recorded episodes to a guard."""

from vla_guard.calibration.fitting import DEFAULT_RATE, Calibration, calibrate

__all__ = ["DEFAULT_RATE", "Calibration", "calibrate"]
