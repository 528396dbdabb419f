import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from vla_guard.calibration.alarms import auroc
from vla_guard.episodes import Episode, Outcome
from vla_guard.evaluation.methods import prefix_cvar
from vla_guard.evaluation.metrics import exact_interval, measure, trade_off, within_task_auroc
from vla_guard.evaluation.paper import table_row
from vla_guard.evaluation.scored import ScoredEpisodes

# Few values, so that ties are common.
ROWS = st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3)), max_size=40).map(
    lambda rows: [np.array(column) for column in zip(*rows, (2, True, 0), (1, False, 0))]
)


@given(ROWS)
def test_auroc_is_scikit_learns(rows):
    scores, labels, _ = rows
    assert auroc(scores, labels) == pytest.approx(metrics.roc_auc_score(labels, scores))


@given(ROWS)
def test_within_task_auroc_weights_tasks_by_their_pairs(rows):
    scores, labels, tasks = rows
    mixed = [tasks == task for task in set(tasks) if len(set(labels[tasks == task])) == 2]
    expected = np.average(
        [metrics.roc_auc_score(labels[task], scores[task]) for task in mixed],
        weights=[labels[task].sum() * (~labels[task]).sum() for task in mixed],
    )
    assert within_task_auroc(scores, labels, tasks) == pytest.approx(expected)


def test_failure_is_the_positive_class():
    row = table_row(np.array([1.0, 1, 1, 0]), 0.5, np.array([1, 0, 0, 0], dtype=bool))
    figures = [row[key] for key in ("accuracy", "precision", "recall", "f1")]
    assert figures == pytest.approx([1 / 2, 1 / 3, 1, 1 / 2])


def test_no_false_alarm_in_sixty_still_allows_six_percent():
    assert exact_interval(0, 60) == pytest.approx([0, 1 - 0.025 ** (1 / 60)])


@given(st.lists(st.floats(0, 6), min_size=1, max_size=70))
def test_cvar_is_the_mean_of_the_top_twentieth(values):
    expected = [np.mean(sorted(values[:n])[-math.ceil(n / 20) :]) for n in range(1, len(values) + 1)]
    np.testing.assert_allclose(prefix_cvar(np.array(values)), expected, atol=1e-9)


def scored(*rows):
    episodes = [
        Episode(0, task, Outcome.SUCCESS if success else Outcome.FAILURE, success, np.zeros((len(trace), 1)))
        for task, success, trace in rows
    ]
    return ScoredEpisodes(
        episodes, [np.array(trace, dtype=float) for _, _, trace in rows], np.full(len(rows), 5.0)
    )


def test_a_case_worked_by_hand():
    case = scored(
        ("a", True, [1, 5]),
        ("a", False, [1, 6, 9, 9]),  # Alarms at the second of four steps.
        ("a", False, [0, 0, 0, 5]),  # Only reaches the threshold.
        ("b", True, [7]),  # A false alarm, in a task with one class.
    )
    assert measure(case) | {"intervals": None} == {
        "intervals": None,
        "episodes": 4,
        "failures": 2,
        "all_steps_saved": 2 / 11,
        "success_rate_unstopped": 2 / 4,
        "success_rate_stopped": 1 / 4,
        "false_alarm_rate": 1 / 2,
        "recall": 1 / 2,
        "alarm_step": 1,
        "steps_saved": (1 / 2 + 0) / 2,
        "auroc": (2 + 0.5) / 4,
        "auroc_within_task": (1 + 0.5) / 2,
        "auroc_truncated": (1 + 0) / 2,
        "auroc_truncated_pooled": 1 / 4,
    }
    assert trade_off(case) == {"false_alarm_rate": [0], "steps_saved": [(1 / 4 + 0) / 2]}


def test_one_class_leaves_the_rest_undefined():
    figures = measure(scored(("a", True, [1]), ("a", True, [6])))
    assert figures["false_alarm_rate"] == 0.5
    assert np.isnan([figures["auroc"], figures["recall"], figures["steps_saved"]]).all()
