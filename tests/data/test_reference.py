"""docs/reference.md says what the docstrings say, and they describe every argument."""

import griffe
import pytest

from scripts.reference import PAGE, Entry, public_entries, render


@pytest.fixture(scope="module")
def entries():
    return public_entries()


def test_the_page_is_current(entries):
    assert PAGE.read_text(encoding="utf-8") == render(entries), "Run: python -m scripts.reference"


def test_every_listed_callable_documents_all_its_arguments(entries):
    missing = {entry.name: names for entry in entries if (names := entry.undocumented_parameters())}
    assert not missing, "Describe these under Args, or add a method that users never call to INTERNAL."


def test_each_part_is_listed(entries):
    parts = {"Guard", "openvla.load", "handoff.Handoff", "gym.GuardWrapper", "scoring.Scorer"}
    names = {entry.name for entry in entries}
    assert {f"vla_guard.{name}" for name in parts} <= names
    # Handoff inherits `step` from a class that has no entry of its own.
    assert {"Guard.update", "Handoff.step"} <= names


def test_an_argument_left_out_of_a_docstring_is_found():
    source = '''
    def move(arm, *, speed=1.0, **signals):
        """Move an arm.

        Args:
            arm: Its name.
            signals: What was measured.
        """
    '''
    with griffe.temporary_visited_module(source, docstring_parser="google") as module:
        entry = Entry("move", module["move"])
        assert entry.undocumented_parameters() == ["speed"]
        assert "`move(arm, *, speed=1.0, **signals)`" in render([entry])
