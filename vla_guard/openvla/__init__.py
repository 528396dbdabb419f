"""OpenVLA on today's libraries. Importing this package does not import torch; calling `load` does."""

from vla_guard.openvla.loader import load

__all__ = ["load"]
