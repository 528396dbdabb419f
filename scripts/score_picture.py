"""Draws the manual's picture of the score on a real failure.

python -m scripts.score_picture REFERENCE

The guard is calibrated on LIBERO-Spatial's other initial states. The failure shown is the one whose alarm is
the median of those that the guard never saw.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from scripts.cross_validate import live_alarm, splits_by_start
from vla_guard import calibrate, read_episodes
from vla_guard.core.actions import Array
from vla_guard.episodes import Episode

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "score.png"
CREDIT = "OpenVLA-7B on LIBERO-Spatial, recorded by the authors of github.com/devashrinaik/OpenVla_testcases"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    data = read_episodes(parser.parse_args().reference / "episodes" / "libero_spatial.parquet")
    train, test = next(splits_by_start(data, seed=0))
    guard = calibrate(train).guard
    failures = sorted((each for each in test if not each.success), key=lambda each: live_alarm(guard, each))
    failure = failures[len(failures) // 2]
    alarm = live_alarm(guard, failure)

    def evidence(episode: Episode) -> dict[str, Array]:
        return guard.scorer.for_task(episode.key).evidence(episode.trajectory(data.action_space))

    figure = Figure(figsize=(9, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    successes = [episode for episode in test if episode.success]
    for index, success in enumerate(successes):
        label = None if index else f"{len(successes)} successes"
        top.plot(np.sum(list(evidence(success).values()), axis=0), color="0.75", linewidth=0.8, label=label)
    top.plot(np.sum(list(evidence(failure).values()), axis=0), color="tab:red", label="a failure")
    top.axhline(guard.threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    top.set(ylabel="score")
    top.set_title(f"Alarm at step {alarm}: {guard.verdict.reason}", fontsize=10)
    for name, piece in evidence(failure).items():
        bottom.plot(piece, label=name)
    bottom.set(xlabel="step", ylabel="the failure's clues")
    for axes in (top, bottom):
        axes.axvline(alarm, color="black", linewidth=1)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(CREDIT, fontsize=8, color="0.4")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
