from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scripts.synthetic import make_dataset, write_csv
from vla_guard import ActionSpace, Guard, InputError, WindowScorer, calibrate
from vla_guard.guard.file import read_config
from vla_guard.scoring import HighestScorer, TimerScorer

pytestmark = pytest.mark.filterwarnings("ignore::vla_guard.GuardWarning")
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


def test_a_file_that_is_cut_short_anywhere_is_refused(saved, tmp_path):
    content = saved[1].read_bytes().rstrip()
    for length in [*range(0, len(content), len(content) // 40), *range(len(content) - 25, len(content))]:
        (tmp_path / "cut.yaml").write_bytes(content[:length])
        with pytest.raises(InputError):
            Guard.load(tmp_path / "cut.yaml")


def test_only_a_guard_file_is_ever_replaced(saved, cli, tmp_path):
    robot = tmp_path / "robot.yaml"
    robot.write_text("format: 1\nthreshold: 3\njoints: 6\n")
    table = write_csv(make_dataset(32).episodes, tmp_path / "episodes.csv")
    assert "is not a guard file" in cli("calibrate", table, "--out", robot).err
    for other in (robot, table, tmp_path):
        with pytest.raises(InputError, match="is not a guard file"):
            saved[0].save(other)
    assert robot.read_text().endswith("joints: 6\n")
    for guard in (saved[0], Guard(TimerScorer(), 1), saved[0]):
        guard.save(tmp_path / "guard.yaml")


class Doubled(WindowScorer):
    def advance(self, action, entropy):
        return 2 * super().advance(action, entropy)


@pytest.mark.parametrize("scorer", [Doubled(1), HighestScorer([TimerScorer(), Doubled(1)], [9, 1])])
def test_a_subclass_is_saved_as_itself_and_loads_only_when_named(tmp_path, scorer):
    Guard(scorer, 5).save(tmp_path / "guard.yaml")
    with pytest.raises(InputError, match=r"'Doubled' is not one of.*scores="):
        Guard.load(tmp_path / "guard.yaml")
    assert Guard.load(tmp_path / "guard.yaml", scores=[Doubled]).update([0], [1]).score == 2


def test_a_score_that_would_not_load_again_is_not_saved(tmp_path):
    class Impostor(WindowScorer):
        kind = "entropy"

    class Forgetful(TimerScorer):
        def __init__(self, needed):
            super().__init__()

    for scorer, cause in ((Impostor(1), "needs another kind"), (Forgetful(1), "cannot be saved.*needed")):
        with pytest.raises(InputError, match=cause):
            Guard(scorer, 5).save(tmp_path / "guard.yaml")
    assert not list(tmp_path.iterdir())


def test_the_action_space_is_kept(tmp_path):
    space = ActionSpace(["pan", "jaw"], absolute=True, grippers={"jaw": (850, 0)}, speeds=[2])
    Guard(TimerScorer(), 5, space=space).save(tmp_path / "guard.yaml")
    assert Guard.load(tmp_path / "guard.yaml").space == space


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
        (TIMER.replace("format: 1", "format: 4"), "Upgrade"),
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
