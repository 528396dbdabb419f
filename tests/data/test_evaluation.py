from dataclasses import replace

import pytest

from scripts.synthetic import make_dataset, write_csv
from vla_guard import Guard, calibrate, evaluate
from vla_guard.episodes import Dataset
from vla_guard.scoring import TimerScorer

TIMERS = {"timer", "per-task timer"}
HOSTILE = "<script>document.title = 'ran'</script><img src=x>"


@pytest.fixture(scope="module")
def study():
    episodes = [
        replace(episode, suite=suite, task=episode.task.replace("move thing 0", HOSTILE))
        for seed, suite in enumerate(("libero_spatial", "libero_goal"))
        for episode in make_dataset(32, 60, tasks=2, seed=seed).episodes
    ]
    return evaluate(Dataset(episodes), false_alarms=0.2)


def test_the_study_has_the_papers_rows_and_timers_in_every_table(study):
    rows = {"mean", "max", "CVaR", "log-sum-exp", "SW", "ATR", "SW+ATR", "SW+ATR+BO"} | TIMERS
    for suite in study.results["suites"]:
        assert rows <= suite["methods"].keys() and rows <= suite["paper"]["table"].keys()
        assert suite["left_out_tasks"].keys() >= TIMERS
    transfer = next(row for row in study.results["transfer"] if row["source"] == "libero_spatial")
    assert transfer["published"] == 0.819 and transfer["auroc"].keys() >= TIMERS


def test_the_report_stands_alone_and_shows_text_as_text(study, browser, tmp_path):
    study.write_report(tmp_path / "report.html")
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1") == study.summary
    assert HOSTILE in page.locator(".task").all_inner_texts()
    page.select_option("#filter", "caught")
    assert "failure, alarm at step" in page.inner_text("#caption")
    assert page.evaluate("chart.getContext('2d').getImageData(0, 0, 1440, 720).data.some(Boolean)")
    assert (page.title(), requests, errors) == ("vla-guard report", [page.url], [])


def test_without_entropy_the_missing_methods_are_named():
    results = evaluate(make_dataset(48, 40).without_entropy()).results
    assert "SW" not in results["suites"][0]["methods"]
    assert "no entropies, so these are left out: mean, max" in results["notes"][0]


def test_a_guard_on_fresh_and_on_its_own_episodes(cli, tmp_path):
    own, fresh = (
        write_csv(make_dataset(48, seed=seed).episodes, tmp_path / f"{seed}.csv") for seed in (0, 1)
    )
    cli("calibrate", own, "--out", "guard.yaml")
    result = cli("evaluate", fresh, "--guard", "guard.yaml", "--json")
    assert result.json.keys() >= {"auroc", "auroc_truncated", "false_alarm_rate", "recall", "steps_saved"}
    assert (result.json["beats_timers"], result.json["own_calibration_episodes"]) == (True, 0)
    assert "48 of these 48 episodes are the guard's own" in cli("evaluate", own, "--guard", "guard.yaml").err
    assert (tmp_path / "vla-guard-report.html").exists()


def test_a_late_guard_is_said_not_to_beat_the_timers():
    assert evaluate(make_dataset(32), Guard(TimerScorer(), 70)).summary.startswith("The guard does not beat")


def test_episodes_with_no_failures_still_give_false_alarms(tmp_path):
    successes = Dataset([episode for episode in make_dataset(32, seed=1).episodes if episode.success])
    evaluation = evaluate(successes, calibrate(make_dataset(32)).guard)
    evaluation.write_report(tmp_path / "report.html")
    assert evaluation.results["steps_saved"] is None
    assert evaluation.results["false_alarm_rate"] < 0.3


def test_length_gives_real_openvla_failures_away(real_episodes):
    timer = evaluate(real_episodes).results["suites"][0]["methods"]["timer"]
    assert (timer["auroc"], timer["auroc_truncated"]) == (1.0, 0.5)
    assert timer["steps_saved"] == pytest.approx(1 / 3, abs=0.05)
