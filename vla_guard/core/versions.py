"""Which release of a library is installed, and which releases are known to give wrong results."""

from importlib import metadata

from packaging.version import Version


def installed(package: str) -> str | None:
    """The installed release of `package`, or None. It does not import the package."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def transformers_problem(version: str) -> str | None:
    """What goes wrong with OpenVLA's official class on this release. Our own `load` is not affected."""
    release = Version(version).release[:2]
    if release == (4, 53):
        return "OpenVLA's official class silently gives wrong logits, unless it is wrapped"
    if (4, 54) <= release < (5, 0):
        return "OpenVLA's official class crashes or, with eager attention, silently ignores the image"
    return "OpenVLA's official class does not load" if release >= (4, 52) else None
