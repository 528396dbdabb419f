"""Shared fixtures. Nothing heavy is imported here, so that any one folder of tests can run alone."""

import json
import os
import uuid
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
    settings.load_profile("seeded")

# Small models are fastest on one thread, and the tests themselves run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("LP_NUM_THREADS", "1")
# No test leaves loopback. Despite its name, the last of these keeps Ray there on Linux too.
os.environ.update(HF_HUB_OFFLINE="1", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path_factory, monkeypatch):
    """A server remembers its stopped robots there, and no test may meet another's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex))


def folder_in(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {what} (docs/development.md)")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def reference():
    return folder_in("VLA_GUARD_REFERENCE", "the reference data's folder")


@pytest.fixture(scope="session")
def real_episodes(reference):
    from vla_guard import read_episodes

    return read_episodes(reference / "openvla-libero-spatial.csv")


@pytest.fixture(scope="session")
def golden(reference):
    return reference / "openvla-golden"


@pytest.fixture(scope="session")
def libero_assets():
    return folder_in("VLA_GUARD_LIBERO_ASSETS", "LIBERO's 3D assets")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder."""
    from vla_guard.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=parsed)

    return run


@pytest.fixture
def browser():
    from shutil import which

    if not (chromium := which("chromium") or which("chromium-browser") or which("google-chrome")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
