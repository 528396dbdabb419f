"""Whether a folder holds every model, mesh and texture that a LIBERO suite needs."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

# LIBERO's code names the rooms, and the textures of their floors and walls. Task files name the objects.
ROOMS = ("floor", "kitchen_tabletop", "living_room_tabletop", "study", "tabletop")
TEXTURES = (
    "gray_ceramic_tile",
    "light-gray-floor-tile",
    "light-gray-plaster",
    "seamless_wood_planks_floor",
    "yellow_linen_wall_texture",
)
# A room's file names other textures for these two, which LIBERO replaces before they are read.
REPLACED_TEXTURES = ("texplane", "tex-wall")
RIGID_OBJECT_FOLDERS = ("stable_hope_objects", "stable_scanned_objects", "turbosquid_objects")


def first_missing_asset(folder: Path, task_files: Path) -> str | None:
    """The name of a needed file that is absent, empty or cut short, or None if all are there.

    Args:
        folder: The assets.
        task_files: The suite's folder of BDDL files.
    """
    for path in _needed_files(folder, task_files):
        if not _is_there(path):
            return path.name
        if path.suffix == ".xml":
            try:
                references = _references(path)
            except ElementTree.ParseError:
                return f"the end of {path.name}"
            for reference in references:
                if not _is_there(path.parent / reference):
                    return Path(reference).name
    return None


def _references(model: Path) -> list[str]:
    """The meshes and textures that a MuJoCo model file loads."""
    replaced = REPLACED_TEXTURES if model.parent.name == "scenes" else ()
    files: dict[tuple[str, str], str] = {}
    for element in ElementTree.parse(model).iterfind(".//*[@file]"):
        file = element.attrib["file"]
        name = element.get("name", file)
        if name not in replaced:
            # robosuite keeps only the first of two assets with one name.
            files.setdefault((element.tag, name), file)
    return list(files.values())


def _needed_files(folder: Path, task_files: Path) -> Iterator[Path]:
    for room in ROOMS:
        yield folder / "scenes" / f"libero_{room}_base_style.xml"
    for texture in TEXTURES:
        yield folder / "textures" / f"{texture}.png"
    for kind in sorted(_object_kinds(task_files)):
        places = [folder / group / kind / f"{kind}.xml" for group in RIGID_OBJECT_FOLDERS]
        yield next(filter(Path.exists, places), folder / "articulated_objects" / f"{kind}.xml")


def _object_kinds(task_files: Path) -> set[str]:
    kinds: set[str] = set()
    for path in task_files.glob("*.bddl"):
        # For example: (:objects plate_1 plate_2 - plate  basket_1 - basket)
        for declarations in re.findall(r"\(:(?:fixtures|objects)([^)]*)\)", path.read_text()):
            kinds.update(re.findall(r" - (\w+)", declarations))
    # Tables and the floor are part of their rooms.
    return {kind for kind in kinds if not kind.endswith(("table", "floor"))}


def _is_there(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0
