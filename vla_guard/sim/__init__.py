"""LIBERO and the demo's scene, behind one interface. robosuite is imported when one is opened."""

from vla_guard.sim.interface import SensorRequest, Simulator
from vla_guard.sim.opening import open_simulator

__all__ = ["SensorRequest", "Simulator", "open_simulator"]
