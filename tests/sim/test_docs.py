import doctest
import re
import shlex
from pathlib import Path

import pytest

from vla_guard.cli import build_parser
from vla_guard.core import space, tasks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_examples(*pages):
    """The pages' Python blocks, in order, in one namespace. Blocks marked `py` are excerpts."""
    names = {}
    for page in pages:
        exec("\n".join(blocks(ROOT / "docs" / page, "python")), names)
    return names


@pytest.mark.parametrize("page", ["guarding.md", "action-spaces.md", "retry.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["vla_guard"]


def test_from_no_files_to_a_guard_that_stops_a_failure_and_on_to_a_score_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("recording.md")
    assert names["guard"].verdict.alarm and names["guard"].verdict.step < 150
    assert not names["play"](names["vla"], names["new_scene"], observe=lambda **signals: None)

    exec("\n".join(blocks(ROOT / "docs" / "own-score.md", "python")), names)
    assert names["guard"].scorer.kind == "probe" and names["guard"].verdict.alarm


@pytest.mark.parametrize("module", [space, tasks])
def test_the_docstrings_examples_run(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for command in re.findall(r"^vla-guard (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        assert build_parser().parse_args(shlex.split(command, comments=True)).main
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
