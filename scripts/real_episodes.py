"""The recorded episodes that the starting weights and the ready guards are made from."""

from pathlib import Path

from vla_guard import read_episodes
from vla_guard.episodes import Dataset

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")


def read_suites(reference: Path) -> dict[str, Dataset]:
    """OpenVLA's episodes of each suite, from the folder that docs/development.md describes."""
    return {suite: read_episodes(reference / "episodes" / f"{suite}.parquet") for suite in SUITES}
