import re
import shlex
from pathlib import Path

import pytest

from vla_guard.cli import build_parser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_python_examples_run(capsys):
    exec("\n".join(blocks(ROOT / "docs" / "guarding.md", "python")), {})
    assert "since step" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for command in re.findall(r"^vla-guard (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        assert build_parser().parse_args(shlex.split(command, comments=True)).main
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
