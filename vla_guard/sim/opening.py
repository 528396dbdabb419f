"""Opens the simulator for a suite. Only then is robosuite imported."""

from collections.abc import Sequence
from pathlib import Path

from vla_guard.core.errors import needs_extra
from vla_guard.sim.graphics import import_robosuite, start_display
from vla_guard.sim.interface import SensorRequest, Simulator
from vla_guard.sim.libero_package import import_libero
from vla_guard.sim.suites import DEMO


def open_simulator(
    suite: str,
    sensors: SensorRequest,
    assets: Path | None = None,
    gpu: int | None = None,
    adapter: Sequence[str] | None = None,
) -> Simulator:
    """A simulator for the scenes of `suite`.

    Args:
        suite: A LIBERO suite's name, or "demo".
        sensors: What each observation is to hold.
        assets: A folder of LIBERO's 3D assets. By default they are found or downloaded.
        gpu: The CUDA device to render on, by default the first. A process keeps the one that it started with.
        adapter: The settings of `mujoco_adapter` to apply. By default, those for the installed MuJoCo.
    """
    import_robosuite()
    if sensors.image or sensors.view:
        start_display(gpu)
    with needs_extra("sim"):
        if suite == DEMO:
            from vla_guard.sim.blocks import BlocksSimulator

            return BlocksSimulator(sensors, adapter=adapter)
        import_libero(assets, suite)
        from vla_guard.sim.libero import LiberoSimulator

        return LiberoSimulator(suite, sensors, adapter)
