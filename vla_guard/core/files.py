"""Writing a file so that nobody meets half of it, and nothing of the user's is lost under it."""

import os
import re
from pathlib import Path

from vla_guard.core.errors import InputError

# Each of our files shows what it is within this many bytes.
HEAD_BYTES = 4096


def check_replaceable(path: Path, signature: bytes, kind: str) -> None:
    """Refuse to write over anything but an empty file, or one of ours.

    Args:
        signature: A regular expression that the beginning of such a file matches.
        kind: What to call such a file in the refusal.
    """
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if not head or re.search(signature, head):
            return
    raise InputError(f"{path} exists and is not {kind}, so it is left as it is. Choose another name.")


def write_atomically(path: Path, content: bytes, permissions: int = 0o666) -> None:
    """Write the whole file, or leave it as it was. The umask applies to `permissions`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        unfinished.touch(permissions)
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
