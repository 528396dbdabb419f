from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scripts.synthetic import make_dataset
from vla_guard import Guard, InputError, calibrate
from vla_guard.guard.file import read_config

TIMER = "format: 1\nthreshold: 5\nscore: {kind: timer}\n"


def verdicts(guard, episode):
    guard.reset(episode.task)
    return [guard.update(*step)[:5] for step in zip(episode.actions, episode.entropy)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    guard, path = calibrate(make_dataset(32)).guard, tmp_path_factory.mktemp("guard") / "guard.yaml"
    guard.save(path)
    return guard, path


def test_a_loaded_guard_gives_the_same_verdicts(saved):
    guard, path = saved
    loaded = Guard.load(path)
    assert loaded.provenance == guard.provenance
    for episode in make_dataset(20, tasks=5, seed=1).episodes:
        assert verdicts(loaded, episode) == verdicts(guard, episode)


def test_a_file_of_format_1_still_opens():
    guard = Guard.load(Path(__file__).parent / "guard-format-1.yaml")
    guard.reset("Move thing 0")
    scores = [guard.update([0.1, -0.2, 1], [0.5, 1, 0]).score for _ in range(3)]
    assert scores == pytest.approx([1.949662, 3.474302, 4.771712])


def test_the_papers_settings_load_by_name_and_invent_no_threshold():
    assert read_config("LIBERO-10").settings() == {
        "window": 100,
        "alpha": 0.95,
        "beta": [1.6, 6.9, 10, 1, 1, 1, 10],
    }
    with pytest.raises(InputError, match=r"no threshold.*vla-guard calibrate"):
        Guard.load(Path(__file__).parents[2] / "configs" / "libero_goal.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no format version"),
        ("a: [", "not a usable guard file"),
        (TIMER.replace("format: 1", "format: 3"), "Upgrade"),
        (TIMER.replace("5", ".nan"), "threshold is NaN"),
        (TIMER.replace("timer", "magic"), "'magic' is not one of"),
        (TIMER + "treshold: 3", "treshold: Extra inputs"),
        ("format: 1\nthreshold: 1", "score: Field required"),
        (TIMER + "fallback: !!python/object/apply:os.getcwd []", "python/object"),
        (TIMER + "fallback: [&a [1], *a]", "alias"),
        (TIMER + "fallback: " + "[" * 50, "levels"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "guard.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Guard.load(tmp_path / "guard.yaml")


def test_a_missing_file_names_the_command_that_makes_one(tmp_path):
    with pytest.raises(InputError, match="vla-guard calibrate"):
        Guard.load(tmp_path / "guard.yaml")


@given(st.data(), st.sampled_from([None, -1, 0, 1e400, "x", [], {}, [[]], b"\xff", True, 10**30]))
def test_a_damaged_field_is_refused_or_harmless(saved, data, junk):
    content = yaml.load(saved[1].read_bytes(), yaml.CSafeLoader)
    node = content
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    node[key] = junk
    damaged = saved[1].with_name("damaged.yaml")
    damaged.write_text(yaml.dump(content, Dumper=yaml.CSafeDumper))
    try:
        guard = Guard.load(damaged)
    except InputError:
        return
    assert len(verdicts(guard, make_dataset(1).episodes[0])) > 0
