"""Downloads a checkpoint in two steps, so that a wrong one is refused before its 15 GIB of weights."""

import re
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

from vla_guard.core.errors import InputError, SetupError
from vla_guard.openvla.devices import GIB
from vla_guard.openvla.weights import WEIGHT_FILES, weight_files

HUB_ID = r"\w[\w.-]*/\w[\w.-]*"
# The code is only searched for a sign of OpenVLA-OFT, and never run.
CONFIG_FILES = ["*.json", "modeling_prismatic.py"]
STORED_BYTES_PER_PARAMETER = 2


def download_config_files(name: str) -> Path:
    """Download all but the weights of the checkpoint with the Hub id `name`, and return its folder."""
    if not re.fullmatch(HUB_ID, name):
        raise InputError(f"There is no checkpoint folder {name}. Give a folder or a Hub id (owner/name).")
    try:
        return Path(snapshot_download(name, allow_patterns=CONFIG_FILES))
    except Exception as error:
        raise SetupError(
            f"The checkpoint {name} is not a folder here, and could not be downloaded from the Hub "
            f"({type(error).__name__}). Check the name and the network, or pass a folder as --checkpoint."
        ) from error


def download_weights(name: str, folder: Path, parameters: int) -> None:
    """Add the weights to the `folder` from `download_config_files`. Files that are there are kept."""
    if _has_weights(folder):
        return
    present = sum(path.stat().st_size for path in weight_files(folder) if path.exists())
    needed = parameters * STORED_BYTES_PER_PARAMETER - present
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise SetupError(
            f"{name} needs {needed / GIB:.1f} GiB more in {folder.parents[2]}, which has "
            f"{free / GIB:.1f} GiB free. Make room, or set HF_HOME to a folder on another disk."
        )
    advice = "Check the network and run this again. Finished files are kept, and a partial one starts over."
    shards = [path.name for path in weight_files(folder)]
    # With no index of shards, the weights are one file in either format.
    alternatives = [shards] if shards else [[single] for single in WEIGHT_FILES]
    for files in alternatives:
        try:
            # The folder is named after its commit, so the weights are those of the files read already.
            snapshot_download(name, revision=folder.name, allow_patterns=files)
        except Exception as error:
            raise SetupError(f"{name}'s weights did not arrive ({type(error).__name__}). {advice}") from error
        if _has_weights(folder):
            return
    # With no network, the Hub's library hands back whatever an earlier download left.
    raise SetupError(f"{name}'s weights are not all here. {advice}")


def _has_weights(folder: Path) -> bool:
    files = weight_files(folder)
    return bool(files) and all(path.exists() for path in files)
