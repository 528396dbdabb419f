"""A run's folder keeps its guard, so that `evaluate` can judge the run with nothing else."""

from contextlib import suppress

from vla_guard.core.errors import InputError
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.guard import Guard

GUARD_FILE = "guard.yaml"


def keep_guard(guard: Guard | None, folder: RunFolder) -> None:
    """Call this after an episode is written, since until then the folder is no run."""
    path = folder.path / GUARD_FILE
    if guard and not path.exists():
        # A user's own score may not be one that can be saved.
        with suppress(InputError):
            guard.save(path)
