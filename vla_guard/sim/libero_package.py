"""Imports LIBERO with no prompt, no file in the user's home folder, and its 3D assets found."""

import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

from vla_guard.core.errors import SetupError, needs_extra

ASSETS_VARIABLE = "VLA_GUARD_LIBERO_ASSETS"
_ASSET_FOLDERS = (
    "articulated_objects",
    "scenes",
    "stable_hope_objects",
    "stable_scanned_objects",
    "textures",
)


def import_libero(assets: Path | None = None) -> Path:
    """Returns the assets' folder: the one given, the environment's, or the Hub's, downloaded once."""
    package = _import_quietly()
    with redirect_stdout(sys.stderr):
        folder = Path(assets or os.environ.get(ASSETS_VARIABLE) or package.get_assets_path())
    if not has_assets(folder):
        raise SetupError(
            f"LIBERO's 3D assets are not in {folder}. With a network they are downloaded from the Hub "
            f"data set lerobot/libero-assets; without one, name a copy with --assets or {ASSETS_VARIABLE}."
        )
    package._assets_path_cache = str(folder.resolve())
    return folder.resolve()


def local_assets() -> Path | None:
    """Where `import_libero` would find the assets without a download."""
    named = os.environ.get(ASSETS_VARIABLE)
    places = [Path(named)] if named else [package_folder() / "assets", Path.home() / ".cache/libero/assets"]
    return next(filter(has_assets, places), None)


def has_assets(folder: Path) -> bool:
    return all((folder / name).is_dir() for name in _ASSET_FOLDERS)


def package_folder() -> Path:
    return Path(_import_quietly().__file__).parent


def _import_quietly() -> Any:
    # LIBERO asks for a config on first import unless one exists. Nothing here reads that file again.
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, LIBERO_CONFIG_PATH=folder):
        Path(folder, "config.yaml").touch()
        with needs_extra("sim"):
            import libero.libero
            import libero.libero.utils

    return libero.libero
