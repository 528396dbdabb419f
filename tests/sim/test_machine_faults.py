"""Machines on which a run used to fail, or doctor to pass wrongly. Drivers and downloads are mocked."""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from vla_guard import SetupError, doctor
from vla_guard.episodes import Scene
from vla_guard.rollout import Job, Plan, play, sizing
from vla_guard.sim import graphics, libero_package
from vla_guard.sim.trial import try_simulator

GB = 1 << 30


def linked_copy(source, target):
    return shutil.copytree(source, target, copy_function=os.symlink)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no assets yet."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(libero_package.ASSETS_VARIABLE, raising=False)
    monkeypatch.setattr(libero_package._import_quietly(), "_assets_path_cache", None)
    return tmp_path


@pytest.mark.parametrize(
    "variables",
    [
        {"CUDA_VISIBLE_DEVICES": "7"},
        {"CUDA_VISIBLE_DEVICES": "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"},
        {"CUDA_VISIBLE_DEVICES": "7", "MUJOCO_EGL_DEVICE_ID": "0"},
    ],
)
def test_rendering_does_not_take_cudas_numbers_for_egls(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert try_simulator(gpu=0)


def test_rendering_prefers_the_models_gpu(monkeypatch):
    # EGL lists a GPU that CUDA hides, CUDA's second, its first, and Mesa.
    egl = SimpleNamespace(eglQueryDevicesEXT=lambda: [None, 1, 0, None])
    monkeypatch.setattr(graphics, "cuda_number", lambda egl, device: device)
    assert [graphics._candidates(egl, gpu)[0] for gpu in (0, 1, None, 5)] == [2, 1, 2, 0]
    monkeypatch.setenv("MUJOCO_EGL_DEVICE_ID", "4")
    with pytest.raises(SetupError, match="unset MUJOCO_EGL_DEVICE_ID"):
        graphics._candidates(egl, 0)


def test_robosuites_log_which_belongs_to_another_user_is_never_opened():
    program = """
import sys
def deny(event, arguments):
    if event == "open" and str(arguments[0]).endswith("robosuite.log"):
        raise PermissionError(arguments[0])
sys.addaudithook(deny)
from vla_guard.sim.graphics import import_robosuite
import_robosuite()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_robosuite_1_5_is_refused_by_run_and_by_doctor(cli, monkeypatch):
    monkeypatch.setattr(graphics, "installed", lambda package: "1.5.1")
    assert (
        "pip install robosuite==1.4.0"
        in cli("run", "--suite", "libero_goal", "--device", "cpu", "--out", "run").err
    )
    assert cli("doctor").status == 1


def test_a_simulator_that_cannot_start_is_found_before_any_download(tmp_path, home, monkeypatch):
    (tmp_path / "robosuite.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    for download in ("huggingface_hub.snapshot_download", "vla_guard.openvla.hub.snapshot_download"):
        monkeypatch.setattr(download, lambda *_, **__: pytest.fail("a download began"))
    with pytest.raises(SetupError, match="killed by signal 6"):
        play([Job("first", Scene("libero_goal", 0, 0, 0))], Plan("openvla/openvla-7b"))
    assert doctor._graphics(None).status == doctor.PROBLEM


def test_a_run_loads_before_its_progress_bar_starts(cli, monkeypatch):
    monkeypatch.setattr("rich.progress.Progress.start", lambda bar: pytest.fail("the bar came first"))
    assert (
        "no checkpoint folder"
        in cli("run", "--suite", "demo", "--checkpoint", "x", "--device", "cpu", "--out", "run").err
    )


def test_a_broken_download_of_the_assets_is_resumed(libero_assets, home, monkeypatch):
    downloads = []

    def download(name, repo_type, local_dir):
        downloads.append(name)
        shutil.rmtree(local_dir, ignore_errors=True)
        linked_copy(libero_assets, local_dir)
        if len(downloads) == 1:
            (local_dir / "stable_scanned_objects/akita_black_bowl/texture.png").unlink()

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(SetupError, match=r"lack texture\.png"):
        libero_package.import_libero()
    assert doctor._libero(None, None).status == doctor.NOTE
    for _ in range(2):
        assert libero_package.import_libero() == libero_package.download_folder()
    assert len(downloads) == 2


def test_empty_folders_are_no_assets(libero_assets, tmp_path):
    shutil.copytree(libero_assets, tmp_path / "assets", copy_function=lambda source, target: None)
    assert doctor._libero(tmp_path / "assets", None).status == doctor.PROBLEM


def test_exactly_the_files_that_the_suites_need_are_asked_for(libero_assets, reference, tmp_path):
    def is_whole():
        return not any(libero_package.missing_asset(tmp_path, suite) for suite in doctor.LIBERO_SUITES)

    names = (reference / "libero-asset-files.txt").read_text().split()
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(libero_assets / name)
    assert is_whole()
    for name in names:
        (tmp_path / name).unlink()
        assert not is_whole(), name
        (tmp_path / name).symlink_to(libero_assets / name)
    assert libero_package.missing_asset(libero_assets, "libero_90") is None


def test_the_original_libero_on_the_path_is_used(libero_assets, tmp_path, monkeypatch):
    """As the original: assets inside the package, no way to name others, and a prompt with no config."""
    package = linked_copy(libero_package.package_folder(), tmp_path / "libero" / "libero")
    (package.parent / "__init__.py").touch()
    (package / "assets").symlink_to(libero_assets)
    for path in package.rglob("*.py"):
        code = re.sub(r"from libero.libero import get_assets_path\n", "", path.read_text())
        code = code.replace("def get_assets_path()", "def unused()")
        code = code.replace("get_assets_path()", repr(str(package / "assets")))
        path.unlink()
        path.write_text(code.replace('answer = "n"', "answer = input()"))
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "HOME": str(tmp_path)}
    variables[libero_package.ASSETS_VARIABLE] = str(tmp_path / "ignored")
    program = "import json; from vla_guard import doctor; print(json.dumps(doctor._libero(None, None)))"
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | variables, stdin=subprocess.DEVNULL
    )
    assert json.loads(output)[1:] == [doctor.OK, str(libero_assets.resolve())]


def test_doctor_fails_a_gpu_that_run_would_refuse(monkeypatch):
    def too_old(device):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_capability", too_old)
    finding = next(doctor.examine())
    assert finding.status == doctor.PROBLEM and "cu126" in finding.detail


@pytest.fixture
def node(monkeypatch, tmp_path):
    """64 cores and 128 GB."""
    monkeypatch.setattr(sizing, "cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=128 * GB))
    monkeypatch.setattr(sizing, "CGROUPS", tmp_path)
    monkeypatch.setattr(sizing, "OWN_CGROUP", tmp_path / "own")


def test_workers_fit_the_memory_and_a_players_share_of_it(node):
    assert sizing.fit(Plan(), 500, 60 * GB) == (42, 21)
    assert sizing.fit(Plan(), 500, 60 * GB, neighbours=3) == (10, 5)
    assert sizing.fit(Plan(batch_size=32), 500, 60 * GB) == (42, 32)
    # A 24 GB card.
    assert sizing.fit(Plan(), 500, 8 * GB) == (10, 5)


@pytest.mark.parametrize(
    ("own", "limit"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_workers_fit_a_jobs_memory_limit(node, tmp_path, own, limit):
    (tmp_path / "own").write_text(own)
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text(f"{32 * GB}\n")
    assert 5 < sizing.fit(Plan(), 500, 60 * GB)[0] <= 10
