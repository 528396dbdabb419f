"""The manual's examples run, and its links lead somewhere.

Python blocks run as written. Blocks marked `py` are excerpts. Commands are scaled down, so that all pages
can share the one run that recording.md makes:

- `run` plays the first five steps of one episode.
- `calibrate` reads the shared run in place of its first, which an earlier command must have recorded.
- `serve` stops once it has printed its addresses. Its upstream and notifications go to a port of our own.
- `STAND_INS` replaces OpenVLA with the demo's policy, and `provide_files` makes what a reader would bring.
"""

import doctest
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.lerobot import saved
from vla_guard import export_lerobot
from vla_guard.cli import build_parser
from vla_guard.core import space, tasks
from vla_guard.serve import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DEMO_GUARD = "vla_guard/demo/guard.yaml"

# How a command starts, and why it is not run here.
NOT_RUN = {
    "pip install ": "It installs.",
    "scripts/demo.sh": "It installs.",
    "scripts/test.sh": "It installs, and runs these tests.",
    "lerobot-rollout ": "It needs a robot.",
    "vla-guard calibrate runs/cube ": "It needs that robot's recording.",
    "vla-guard benchmark": "It needs a GPU.",
    "vla-guard run --suite libero_spatial ": "It needs OpenVLA's weights, and a person.",
    "vla-guard run --suite libero_10 --ray ": "It needs a cluster.",
    "vla-guard demo": "test_demo.py and test_operator_page.py run it.",
    "vla-guard doctor": "test_setup.py runs it.",
}
STAND_INS = {
    "--suite libero_10 --guard libero_10": f"--suite demo --guard {DEMO_GUARD}",
    "--checkpoint openvla/openvla-7b": "--checkpoint demo",
    "--space bridge": "--space libero",
    "~/": "home/",
}
# The first two run in the test of the whole manual, and gpu.md in tests/model/test_calls.py.
PYTHON_RUN_ELSEWHERE = {"recording.md", "own-score.md", "gpu.md"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [line for line in text.splitlines() if line.strip()]


def run_python(page, names):
    """Runs the page's Python blocks, in order, in the namespace `names`."""
    exec("\n".join(blocks(page, "python")), names)
    return names


def provide_files(page, shared_run):
    """Puts into the working folder the files that the page takes a reader to have."""
    Path(DEMO_GUARD).parent.mkdir(parents=True)
    shutil.copy(ROOT / DEMO_GUARD, DEMO_GUARD)
    match page.name:
        case "calibration.md":
            export_lerobot(shared_run, "data/teleoperated", successes_only=True, fps=20)
            shutil.copy(ROOT / "tests/released/episodes.parquet", "pi05.parquet")
        case "lerobot.md":
            saved.so101(Path("home/.cache/huggingface/lerobot/me/rollout_cube"), count=24)
            saved.corrected_run(Path("runs/handoff"))
        case "own-score.md":
            Path("my_scores.py").write_text(blocks(page, "python")[0])


def scaled_down(command, shared_run, own_port):
    """The arguments to run for a command. Of a repeated option, the last counts."""
    for real, stand_in in STAND_INS.items():
        command = command.replace(real, stand_in)
    command = re.sub(r"--upstream (\w+)://\S+", rf"--upstream \1://127.0.0.1:{own_port}", command)
    command = re.sub(r"--notify \S+", f"--notify json://127.0.0.1:{own_port}", command)
    assert command.count("://") == command.count(f"://127.0.0.1:{own_port}"), (
        "An example may reach no other host."
    )

    match shlex.split(command, comments=True):
        case ["vla-guard", "run", *options]:
            return ["run", *options, "--tasks", 0, "--episodes", 1, "--max-steps", 5, "--workers", 0]
        case ["vla-guard", "serve", *options]:
            return ["serve", *options, "--port", 0]
        case ["vla-guard", "calibrate", data, *options] if data.startswith("runs/"):
            return ["calibrate", shared_run, *options]
        case ["vla-guard", *arguments]:
            return arguments
    pytest.fail(f"Run this command here, or give the reason in NOT_RUN: {command}")


def run_commands(page, cli, shared_run):
    provide_files(page, shared_run)
    earlier = ""
    with socket.create_server(("127.0.0.1", 0)) as own:
        for command in commands(page):
            if command.startswith(tuple(NOT_RUN)):
                continue
            if run := re.match(r"vla-guard calibrate (runs/\S+)", command):
                assert re.search(rf"--(out|record) {run[1]}\s", earlier), f"Nothing recorded {run[1]}."
            earlier += command + "\n"
            arguments = scaled_down(command, shared_run, own.getsockname()[1])
            result = cli(*arguments)
            assert result.status == 0, f"{command}\n{result.err}"
            if arguments[0] == "serve":
                assert "The operator's page: http://127.0.0.1:" in result.out + result.err
            if "--out" in arguments:
                assert Path(arguments[arguments.index("--out") + 1]).exists(), command


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name not in PYTHON_RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python(page, {}).keys() - {"__builtins__"}


def test_from_no_files_to_a_guard_and_on_through_every_pages_commands(cli, tmp_path, monkeypatch, subtests):
    """This is one test so that the run is recorded once, however many workers share the suite."""
    names = run_python(ROOT / "docs/recording.md", {})
    assert names["guard"].verdict.alarm and names["guard"].verdict.step < 150
    assert not names["play"](names["vla"], names["new_scene"], observe=lambda **signals: None)

    run_python(ROOT / "docs/own-score.md", names)
    assert names["guard"].scorer.kind == "probe" and names["guard"].verdict.alarm
    names["robot"].close()

    monkeypatch.setattr(Server, "run", lambda server, listeners: None)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # --score adds the working folder
    for page in filter(commands, PAGES):
        with subtests.test(page.name):
            (tmp_path / page.stem).mkdir()
            monkeypatch.chdir(tmp_path / page.stem)
            run_commands(page, cli, tmp_path / "runs/mine")


def test_every_excuse_is_for_a_command_that_the_manual_has():
    written = [command for page in PAGES for command in commands(page)]
    assert [start for start in NOT_RUN if not any(command.startswith(start) for command in written)] == []


@pytest.mark.parametrize("module", [space, tasks])
def test_the_docstrings_examples_run(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_that_are_not_run_parse_and_none_hides_under_another_label(page):
    for command in commands(page):
        if command.startswith("vla-guard ") and command.startswith(tuple(NOT_RUN)):
            assert build_parser().parse_args(shlex.split(command, comments=True)[1:]).main
    assert set(re.findall(r"^```(\w+)", page.read_text(), re.MULTILINE)) <= {
        "python",
        "sh",
        "py",
        "diff",
        "yaml",
    }


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
