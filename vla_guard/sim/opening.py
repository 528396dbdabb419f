"""Opens the simulator for a suite. Only then is robosuite imported."""

from pathlib import Path

from vla_guard.core.errors import needs_extra
from vla_guard.sim.graphics import import_robosuite
from vla_guard.sim.interface import SensorRequest, Simulator
from vla_guard.sim.libero_package import import_libero
from vla_guard.sim.suites import DEMO


def open_simulator(suite: str, sensors: SensorRequest, assets: Path | None = None) -> Simulator:
    import_robosuite()
    with needs_extra("sim"):
        if suite == DEMO:
            from vla_guard.sim.blocks import BlocksSimulator

            return BlocksSimulator(sensors)
        import_libero(assets)
        from vla_guard.sim.libero import LiberoSimulator

        return LiberoSimulator(suite, sensors)
