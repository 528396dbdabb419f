"""Imports LIBERO, the original or Hugging Face's, with no prompt and with its 3D assets found."""

import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from vla_guard.core.errors import SetupError, needs_extra
from vla_guard.sim.libero_assets import first_missing_asset

ASSETS_VARIABLE = "VLA_GUARD_LIBERO_ASSETS"
ASSETS_ON_THE_HUB = "lerobot/libero-assets"
# From Python 3.14 on the `sim` extra cannot install it. pyproject.toml says why.
INSTALL_LIBERO = "pip install --no-deps hf-libero==0.1.6"


def import_libero(assets: Path | None = None, suite: str = "libero_spatial") -> Path:
    """Import LIBERO, and point it to whole assets for `suite`, downloading them if no folder is named.

    Returns:
        The assets' folder. See `assets_folder`.
    """
    folder = assets_folder(assets)
    missing = missing_asset(folder, suite)
    if missing and folder == download_folder():
        _download(folder)
        missing = missing_asset(folder, suite)
    if missing:
        raise SetupError(f"LIBERO's 3D assets in {folder} lack {missing}. {_advice()}")
    _import_quietly()._assets_path_cache = str(folder)
    return folder


def assets_folder(assets: Path | None = None) -> Path:
    """Where LIBERO's 3D assets are, or will be after the download.

    That is `assets` if given, else the folder that VLA_GUARD_LIBERO_ASSETS names, else the package's own
    folder if it has one. The original LIBERO can read only its own.
    """
    bundled = package_folder() / "assets"
    if is_original():
        return bundled.resolve()
    default = bundled if bundled.is_dir() else download_folder()
    return Path(assets or os.environ.get(ASSETS_VARIABLE) or default).expanduser().resolve()


def download_folder() -> Path:
    """Where hf-libero itself puts the assets, so that the two share one copy."""
    return (Path.home() / ".cache" / "libero" / "assets").resolve()


def missing_asset(folder: Path, suite: str) -> str | None:
    """The name of a file that `suite` needs and `folder` lacks, if there is one."""
    return first_missing_asset(folder, package_folder() / "bddl_files" / suite)


def is_installed() -> bool:
    return "libero.libero" in sys.modules or find_spec("libero") is not None


def is_original() -> bool:
    """Whether this is the authors' own LIBERO, whose assets are part of its repository."""
    return not hasattr(_import_quietly(), "get_assets_path")


def package_folder() -> Path:
    return Path(_import_quietly().__file__).parent


def _advice() -> str:
    if is_original():
        return "This is the original LIBERO, so run `git checkout .` in its repository."
    return (
        f"With no folder named they are downloaded from the Hub data set {ASSETS_ON_THE_HUB}, and finished "
        f"files are kept. With no network, name a whole copy with --assets or {ASSETS_VARIABLE}."
    )


def _download(folder: Path) -> None:
    # hf-libero's own download is skipped once four folders exist, even if files are missing from them.
    from huggingface_hub import snapshot_download

    try:
        snapshot_download(ASSETS_ON_THE_HUB, repo_type="dataset", local_dir=folder)
    except Exception as error:
        raise SetupError(
            f"LIBERO's 3D assets did not arrive ({type(error).__name__}). {_advice()}"
        ) from error


def _import_quietly() -> Any:
    if "libero.libero" not in sys.modules:
        if not is_installed():
            raise SetupError(f"LIBERO is not installed. Run: {INSTALL_LIBERO}")
        users_settings = Path(os.environ.get("LIBERO_CONFIG_PATH", "~/.libero")).expanduser()
        # LIBERO asks for a config on first import unless one exists. Nothing here reads it, but the user's
        # own code may, so theirs stays in force if they have one.
        with tempfile.TemporaryDirectory() as empty:
            Path(empty, "config.yaml").touch()
            settings = str(users_settings) if (users_settings / "config.yaml").exists() else empty
            with patch.dict(os.environ, LIBERO_CONFIG_PATH=settings), needs_extra("sim"):
                import libero.libero
                import libero.libero.utils  # noqa: F401
    return sys.modules["libero.libero"]
