"""The report of a guarded run, and the page in a real browser."""

import base64
import io
import json
import re
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from scripts.synthetic import make_dataset, with_state
from vla_guard import Guard, calibrate, evaluate
from vla_guard.cli.run_output import summarise
from vla_guard.core.step import Chunk, read_step
from vla_guard.episodes import Dataset, Episode, Outcome, Scene
from vla_guard.episodes.pictures import to_jpeg
from vla_guard.episodes.record import Alarm
from vla_guard.episodes.run_folder import RunFolder
from vla_guard.evaluation import details
from vla_guard.evaluation.report import media
from vla_guard.scoring import Scorer, TimerScorer
from vla_guard.scoring.deadline import DeadlineScorer
from vla_guard.supervisor import Supervisor
from vla_guard.supervisor.log import EpisodeLog

HOSTILE = "</script><script>document.title = 'ran'</script><img src=x> $^$"
LIMIT = 80


@pytest.fixture(scope="module")
def guard():
    return calibrate(make_dataset(96, LIMIT).without_entropy(), 0.1).guard


def play(guard, episode, left_alone, frames=False):
    """`episode` as it would have been recorded under `guard`. A frame's grey level is twice its step."""
    supervisor = Supervisor(guard.copy())
    supervisor.reset(episode.task, left_alone=left_alone)
    for step, action in enumerate(episode.actions):
        if frames:
            supervisor.recording.observe({}, to_jpeg(np.full((32, 32, 3), 2 * step, dtype=np.uint8)))
        supervisor.poll()
        if supervisor.decide(Chunk([read_step(action)])) is None:
            break
    played = replace(
        supervisor.end(episode.success and supervisor.control != "aborted"), name=f"episode{episode.name}"
    )
    return replace(played, step_limit=LIMIT, seconds=len(played) / 10)


def write_run(folder, episodes, guard=None, videos=None):
    with RunFolder(folder, {}) as run:
        for episode in episodes:
            run.write(episode, video=(videos or {}).get(episode.name))
    if guard:
        guard.save(folder / "guard.yaml")
    return folder


@pytest.fixture(scope="module")
def fresh():
    return make_dataset(120, LIMIT, seed=1).episodes


@pytest.fixture(scope="module")
def guarded(guard, fresh):
    return [play(guard, episode, left_alone=episode.name % 3 == 0) for episode in fresh]


def open_page(browser, path, **options):
    """The page, and a list of all that it complains of or asks of anywhere else."""
    page, troubles = browser.new_page(**options), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.goto(path.as_uri())
    return page, troubles


def test_a_guarded_run_is_reported_under_the_guard_that_it_keeps(cli, tmp_path, guard, fresh, guarded):
    results = cli("evaluate", write_run(tmp_path / "monday", guarded, guard), "--json").json
    run, stopped = results["run"], [e for e in guarded if e.outcome is Outcome.STOPPED]
    assert (results["guard"]["name"], results["data"]["names"]) == ("monday/guard.yaml", ["monday"])
    assert (results["episodes"], results["drift"]) == (40, None)
    assert results["false_alarm_rate"] == run["left_alone"]["false_alarms"] / run["left_alone"]["successes"]
    lowest, highest = run["policy_success_range"]
    assert lowest < np.mean([episode.success for episode in fresh]) < highest
    assert highest - lowest == pytest.approx(len(stopped) / 120)
    assert run["steps_saved"] == sum(LIMIT - (episode.alarms[0].step + 1) for episode in stopped) > 0
    assert run["seconds_saved"] == pytest.approx(run["steps_saved"] / 10)
    alarms = sum(bool(episode.alarms) for episode in guarded)
    assert sum(run["alarms_by_reason"].values()) == sum(t["alarmed"] for t in run["alarms_by_task"]) == alarms


def test_a_run_with_nothing_left_alone_and_no_guard_still_gets_its_report(cli, tmp_path, guarded):
    folder = write_run(tmp_path / "run", [episode for episode in guarded if not episode.left_alone])
    result = cli("evaluate", folder)
    assert "Left to itself the policy would have succeeded in" in result.out
    assert result.status == 0 and (tmp_path / "vla-guard-report.html").exists()


def test_run_prints_the_short_form_and_warns_of_the_benchmarks_score(capsys, tmp_path, guard, guarded):
    guard.save(tmp_path / "guard.yaml")
    summarise(guarded, False, str(tmp_path / "guard.yaml"))
    out, err = capsys.readouterr()
    assert "Stopping saved up to" in out and guarded[15].alarms[0].kind.value in out
    assert "Stopping lowers a benchmark's score" in err and "no longer fits" not in err


@pytest.mark.parametrize("left_alone", [True, False])
def test_drift_is_the_headline(left_alone, guard, fresh, capsys, tmp_path):
    mirrored = [replace(episode, actions=episode.actions * [-1, -1, -1, 1, 1, 1, 1]) for episode in fresh]
    played = [play(guard, episode, left_alone) for episode in mirrored[:48]]
    results = evaluate(Dataset(played), guard).results
    assert results["summary"].startswith("The guard no longer fits") and results["beats_timers"] is None
    guard.save(tmp_path / "guard.yaml")
    summarise(played, False, str(tmp_path / "guard.yaml"))
    assert results["summary"] in capsys.readouterr().err


def test_another_guards_stops_are_not_this_ones_drift(guard, fresh):
    played = [play(Guard(TimerScorer(), 5), episode, left_alone=False) for episode in fresh[:48]]
    assert evaluate(Dataset(played), guard).results["drift"] is None


def shown(evaluation, path):
    """The episodes as the page's scripts get them."""
    evaluation.write_report(path)
    return json.loads(re.search('<script id="data"[^>]*>(.*?)</script>', path.read_text())[1])["episodes"]


def test_another_guard_shows_its_own_alarms_on_every_episode(tmp_path, guard, guarded):
    evaluation = evaluate(write_run(tmp_path / "run", guarded, guard), Guard(TimerScorer(), 45))
    episodes = shown(evaluation, tmp_path / "report.html")
    for episode in episodes:
        assert episode["threshold"] == 45
        assert (episode["remark"] == "under the guard that recorded it") == (episode["result"] == "stopped")
        assert [step for step, *_ in episode["alarms"]] == [45] * (episode["steps"] > 45)
    results = evaluation.results
    assert results["run"] is None and "recorded under another guard" in results["notes"][0]
    false_alarms = sum(episode["result"] == "false alarm" for episode in episodes)
    assert false_alarms == sum(task["false_alarms"] for task in results["suites"][0]["tasks"]) > 0


def test_a_guard_is_recognised_by_its_scores_and_not_by_its_threshold_alone(guard, guarded):
    assert evaluate(Dataset(guarded), guard).results["run"]
    assert evaluate(Dataset(guarded), Guard(TimerScorer(), guard.threshold)).results["run"] is None


def test_a_stop_at_the_deadline_shows_its_cause(tmp_path, guard, fresh):
    late = Guard(DeadlineScorer([guard.scorer], steps=10, level=1000), 1000)
    stopped = play(late, fresh[0], left_alone=False)
    (episode,) = shown(evaluate(Dataset([stopped]), late), tmp_path / "report.html")
    levels = base64.b64decode(episode["evidence"]["deadline"]["levels"])
    assert (len(stopped), len(levels), levels.index(max(levels))) == (10, 11, 10)


def test_the_step_that_was_stopped_is_plotted_with_its_own_signals():
    class Force(Scorer):
        signals = ("force",)

        def reset(self):
            pass

        def advance(self, action, entropy, force):
            return force[0]

    episode = Episode(0, "a", Outcome.STOPPED, False, np.zeros((2, 7)), signals={"force": np.zeros((2, 1))})
    episode.scores, episode.alarms = (
        np.zeros(2),
        [Alarm(2, 9.0, 1.0, "", [0.0] * 7, signals={"force": [9.0]})],
    )
    (detail,) = details.Details(Dataset([episode]), None, Guard(Force(), 1), acted=True).episodes()
    assert detail.evidence["Force"].tolist() == detail.scores.tolist() == [0, 0, 9]


def test_a_large_report_keeps_the_evidence_of_false_alarms(tmp_path, guard, fresh, monkeypatch):
    monkeypatch.setattr(details, "MOST_EXPLAINED", 1)
    episodes = shown(evaluate(Dataset(fresh), guard), tmp_path / "report.html")
    assert [episode["result"] for episode in episodes if "evidence" in episode] == ["false alarm"]
    assert sum(episode["evidenceLeftOut"] for episode in episodes) == 119
    alarms = sum(bool(episode["alarms"]) for episode in episodes)
    assert f"Why the guard alarmed, in 1 of {alarms} alarms" in (tmp_path / "report.html").read_text()


def test_two_runs_rates_are_each_shown(cli, tmp_path, guard, guarded):
    halves = {"a/run": guarded[:12], "b/run": guarded[12:60]}
    folders = [write_run(tmp_path / name, episodes, guard) for name, episodes in halves.items()]
    results = cli("evaluate", *folders, "--json").json
    for run, (name, episodes) in zip(results["runs"], halves.items(), strict=True):
        rate = np.mean([episode.success for episode in episodes])
        assert (run["name"], run["totals"]["success_rate"]) == (name, rate)
        assert run["measures"]["episodes"] == len(episodes) / 3
        assert f"{rate:.1%} in {name}" in results["summary"]
    assert "b/run, 48 episodes" in cli("evaluate", *folders).out


@pytest.fixture(scope="module")
def measured(guard, fresh, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    odd = replace(fresh[0], name=HOSTILE, task=HOSTILE, suite=HOSTILE)
    episodes = [replace(e, name=f"libero_spatial-episode{e.name}", suite="libero_spatial") for e in fresh[1:]]
    evaluate(Dataset([odd, *episodes]), guard).write_report(path)
    return path


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
def test_a_false_alarm_is_found_and_its_reason_read(width, scheme, measured, guard, fresh, browser):
    page, troubles = open_page(
        browser, measured, viewport={"width": width, "height": 800}, color_scheme=scheme
    )
    live = [play(guard, episode, left_alone=True) for episode in fresh[1:] if episode.success]
    wronged = [episode for episode in live if episode.alarms][-1]
    page.select_option("#filter", "false alarm")
    page.get_by_role("button", name=f"libero_spatial-{wronged.name}", exact=True).click()
    assert (
        page.inner_text("#reasons") == f"Alarm at step {wronged.alarms[0].step}: {wronged.alarms[0].reason}"
    )
    assert 0 <= page.locator("#reasons").bounding_box()["y"] < 800
    assert page.locator("#chart .threshold").count() == 1 and page.locator("#chart .evidence").count() > 1

    assert page.evaluate("document.documentElement.scrollWidth") == width
    sizes = "labels => labels.map((label) => label.getBoundingClientRect().height)"
    assert min(page.locator("svg text").evaluate_all(sizes)) >= 11
    is_light = "(node, key) => getComputedStyle(node)[key].match(/\\d+/)[0] > 128"
    assert page.locator("body").evaluate(is_light, "backgroundColor") == (scheme == "light")
    assert page.locator("figure text").first.evaluate(is_light, "fill") == (scheme == "dark")
    assert troubles == []


def test_the_list_is_in_natural_order_and_can_be_sorted_and_searched(measured, browser):
    page, _ = open_page(browser, measured)
    page.fill("#search", "SPATIAL-episode1 thing")
    names = [
        name.removeprefix("libero_spatial-episode") for name in page.locator("#rows th").all_inner_texts()
    ]
    assert names == [str(number) for number in range(120) if str(number).startswith("1")]
    page.fill("#search", "")
    for _ in range(2):
        page.click("[data-key=alarmStep]")
    steps = [int(text) for text in page.locator("#rows td:last-child").all_inner_texts()[:20]]
    assert steps == sorted(steps, reverse=True)
    assert page.locator("#rows tr").count() == 100
    page.locator("#rows tr").last.scroll_into_view_if_needed()
    page.wait_for_selector("#rows tr:nth-child(120)")


def test_the_page_can_be_read_cold_and_shows_text_as_text(measured, browser):
    page, troubles = open_page(browser, measured)
    assert "10% false alarms" in page.inner_text("#about")
    assert {"SW", "ATR", "BO", "Truncated AUROC"} <= set(page.locator("#glossary dt").all_inner_texts())
    assert "arXiv 2603.18342" in page.inner_text("body")
    page.fill("#search", "<img")
    assert HOSTILE in page.locator(".tasks th").all_inner_texts() and HOSTILE in page.inner_text("#caption")
    assert (page.title(), troubles) == ("vla-guard report", [])


def test_failures_are_found_by_that_word_and_the_list_is_one_stop_for_the_tab_key(measured, fresh, browser):
    page, troubles = open_page(browser, measured)
    page.fill("#search", "failure")
    assert page.locator("#rows tr").count() == sum(not episode.success for episode in fresh)
    page.focus("[data-key=alarmStep] button")
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowUp", "Tab"):
        page.keyboard.press(key)
    assert page.inner_text("#name").startswith("libero_spatial-episode13:")
    assert page.evaluate("document.activeElement.closest('#player') !== null") and troubles == []


def test_a_table_is_saved_from_the_page(measured, browser):
    page, _ = open_page(browser, measured)
    with page.expect_download() as download:
        page.click("a[download$='by-method.csv']")
    assert download.value.path().read_text().startswith("Method,Steps saved,")


def test_the_terms_define_every_piece_of_evidence_that_is_plotted(tmp_path, fresh):
    guard = calibrate(with_state(make_dataset(48, LIMIT))).guard
    episodes = shown(evaluate(with_state(Dataset(fresh[:16])), guard), tmp_path / "report.html")
    plotted = {name for episode in episodes for name in episode["evidence"]}
    defined = re.findall(r'<dt class="evidence">([^<]+)<dd>\w', (tmp_path / "report.html").read_text())
    assert set(defined) == plotted and len(plotted) > 1


def test_crashes_faults_and_hand_overs_are_all_shown(browser, tmp_path, guard, fresh, guarded, monkeypatch):
    at_once = play(guard, replace(fresh[0], name="-nan", actions=fresh[0].actions * np.nan), left_alone=False)
    crashed = replace(EpisodeLog("a task").finish(False, None, "the simulator died"), name="crashed")
    helped = replace(guarded[15], name="7", outcome=Outcome.ASSISTED, left_alone=False, success=True)
    helped.intervention = np.arange(LIMIT) > helped.alarms[0].step
    helped.scores = np.where(helped.intervention, np.nan, helped.scores)
    helped.scene = Scene("demo", 0, 0, 0)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    evaluation = evaluate(write_run(tmp_path / "my run", [at_once, crashed, helped], guard))
    evaluation.write_report(tmp_path / "report.html")
    assert evaluation.results["run"]["operator_episode_share"] == 1 / 2
    page, troubles = open_page(browser, tmp_path / "report.html")
    for result, words in (
        ("stopped", "step 0: fault"),
        ("crashed", "died"),
        ("handed over", "and succeeded"),
    ):
        page.select_option("#filter", result)
        assert words in page.inner_text("#detail")
    assert page.locator("#chart .helped").count() == 1 and troubles == []
    assert page.inner_text("#replay") == "vla-guard replay ~/'my run' --only 0"


def test_the_study_fits_a_phone(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("vla_guard.calibration.search.GUIDED_TRIALS", 2)
    evaluate(make_dataset(24, 40, tasks=1), false_alarms=0.2).write_report(tmp_path / "study.html")
    page, troubles = open_page(browser, tmp_path / "study.html", viewport={"width": 390, "height": 800})
    assert "name it with --suite" in page.inner_text("body") and page.locator("figure").count() == 7
    assert (page.evaluate("document.documentElement.scrollWidth"), troubles) == (390, [])


def grey_shown(page, selector):
    return Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("L").getpixel((100, 100))


def comes_to_show(page, grey):
    """Whether the video's picture turns this grey. It is painted a moment after a seek."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        if grey_shown(page, "#picture") == pytest.approx(grey, abs=3):
            return True
    return False


def test_frames_follow_the_plot(browser, tmp_path, guard, fresh):
    episode = play(guard, fresh[15], left_alone=True, frames=True)
    evaluate(write_run(tmp_path / "run", [episode], guard)).write_report(tmp_path / "report.html")
    page, troubles = open_page(browser, tmp_path / "report.html")
    assert grey_shown(page, "#frame") == pytest.approx(2 * episode.alarms[0].step, abs=1)
    page.fill("#step", "74")
    assert grey_shown(page, "#frame") == pytest.approx(148, abs=1)
    page.click("#play")
    page.wait_for_selector("#at:text-is('step 79')")
    assert troubles == []


@pytest.mark.parametrize("budget", [media.BUDGET, 0], ids=["inside", "linked"])
def test_a_video_follows_the_plot(budget, browser, tmp_path, guard, fresh, monkeypatch):
    from vla_guard.rollout.video import VideoFrame, encode

    monkeypatch.setattr(media, "BUDGET", budget)
    episode = play(guard, fresh[15], left_alone=True, frames=True)
    video = encode([VideoFrame(jpeg, "", step, "", None) for step, jpeg in enumerate(episode.frames)])
    folder = write_run(tmp_path / "run #1", [episode], guard, {episode.name: video})
    evaluate(folder).write_report(tmp_path / "report.html")
    page, troubles = open_page(browser, tmp_path / "report.html")
    page.fill("#step", "60")
    assert comes_to_show(page, grey=120)
    page.click("#play")
    page.wait_for_selector("#at:text-is('step 79')")
    assert comes_to_show(page, grey=158)
    assert troubles == []
