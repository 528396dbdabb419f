"""Thin ends that put a guard into other projects' control loops."""
