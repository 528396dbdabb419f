"""Wall time and peak memory of whole commands, on small and large inputs. Tables are made-up CSV files."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.benchmark.timing import format_seconds
from scripts.synthetic import make_dataset, write_csv

SIZES = ((50, 220), (500, 520), (5000, 520))


def timed(label: str, folder: str, *arguments: object) -> None:
    """Run Python with `arguments` in `folder`, and print its wall time and peak memory."""
    # As a user would run it, with every core.
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, _peak_megabytes(process.pid))
            time.sleep(0.005)
    failure = f", exit status {process.returncode}" if process.returncode else ""
    print(f"- {label}: {format_seconds(time.perf_counter() - started)}, {peak} MB{failure}", flush=True)


def time_opening(report: Path) -> None:
    """From the request to the first row of the list of episodes, in Chromium."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("#rows tr")
        seconds = time.perf_counter() - started
    print(
        f"- opening that report of {report.stat().st_size / 1e6:.1f} MB: {format_seconds(seconds)}",
        flush=True,
    )


def _peak_megabytes(pid: int) -> int:
    """From /proc, since getrusage counts what this process held when it forked."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) >> 10 for line in lines if line.startswith("VmHWM")), default=0)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def command(line: str, note: str = "") -> None:
            timed(line + note, folder, "-m", "vla_guard", *line.split())

        timed("import vla_guard", folder, "-c", "import vla_guard")
        for line in ("--help", "doctor", "demo"):
            command(line)
        for count, steps in SIZES:
            write_csv(make_dataset(count, steps, tasks=10).episodes, Path(folder, "table.csv"))
            for line in (
                "calibrate table.csv --out g.yaml",
                "evaluate table.csv --guard g.yaml",
                "evaluate table.csv",
            ):
                command(line, f" ({count} episodes of up to {steps} steps)")
            time_opening(Path(folder, "vla-guard-report.html"))
        for count in (1, 20):
            command(f"run --suite demo --episodes {count} --out run{count}")
            command(f"replay run{count}")
