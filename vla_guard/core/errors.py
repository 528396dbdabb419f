"""Errors that the user can mend. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class VlaGuardError(Exception):
    """The base of every error that vla-guard raises on purpose."""


class InputError(VlaGuardError, ValueError):
    """An argument, a file or a data set cannot be used as given."""


class SetupError(VlaGuardError, RuntimeError):
    """The machine lacks something: a package, a library, a device or a download."""


class GuardWarning(UserWarning):
    """The work goes on, but the guard alarms later, or the model runs more slowly, than it could."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f'{error.name} is not installed. In the vla-guard checkout, run: pip install ".[{extra}]"'
        ) from error
