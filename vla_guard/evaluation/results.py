"""The layout of what `evaluate --json` and `run --json` print. docs/evaluation.md defines the measures.

Rates and shares lie between 0 and 1. A figure that is undefined is NaN here, and null in JSON.
"""

from typing import Any, TypedDict

# The lower and the upper end of a 95% confidence interval.
Interval = list[float]


class Measures(TypedDict):
    """One method's figures, on episodes that ran to their end whatever their score.

    Attributes:
        alarm_step: The median over the failures that were caught.
        auroc_within_task: AUROC over only the pairs of a failure and a success of one task.
        auroc_truncated_pooled: As `auroc_truncated`, but over all pairs, so that tasks' lengths leak into it.
        intervals: For steps saved, the two rates and the AUROCs, by the measure's key.
    """

    episodes: int
    failures: int
    steps_saved: float
    false_alarm_rate: float
    recall: float
    alarm_step: float
    all_steps_saved: float
    success_rate_unstopped: float
    success_rate_stopped: float
    auroc: float
    auroc_within_task: float
    auroc_truncated: float
    auroc_truncated_pooled: float
    intervals: dict[str, Interval]


class Curve(TypedDict):
    """Steps saved against false alarms, with one entry for each threshold."""

    false_alarm_rate: list[float]
    steps_saved: list[float]


class Counts(TypedDict):
    """Episodes by outcome, and how many of each kind alarmed."""

    episodes: int
    successes: int
    failures: int
    false_alarms: int
    caught: int


class TaskResults(Counts):
    task: str
    success_rate: float
    missed: int


class PaperRow(TypedDict):
    """A row of the paper's Table 1. `published` holds the paper's own AUROC and accuracy."""

    auroc: float
    accuracy: float
    precision: float
    recall: float
    f1: float
    intervals: dict[str, Interval]
    published: dict[str, float] | None


class Sweeps(TypedDict):
    """AUROC against the window, against alpha, and against both (`grid`, with a row for each alpha)."""

    windows: list[int]
    alphas: list[float]
    by_window: list[float]
    by_alpha: list[float]
    grid: list[list[float]]


class PaperResults(TypedDict, total=False):
    """The paper's study on one suite. The last three keys need entropies."""

    episodes: int
    table: dict[str, PaperRow]
    tuned: dict[str, Any]
    sweeps: Sweeps
    scores: dict[str, dict[str, list[float]]]


class Transfer(TypedDict):
    """A row of the paper's Table 2: AUROC on the `target` suite, with parameters tuned on `source`."""

    source: str
    target: str
    auroc: dict[str, float]
    published: float | None


class SuiteResults(TypedDict):
    """Every method on one suite, or one guard and the timers on all the episodes."""

    name: str
    episodes: int
    success_rate: float
    published_success_rate: float | None
    methods: dict[str, Measures]
    left_out_tasks: dict[str, Measures] | None
    curves: dict[str, Curve]
    tasks: list[TaskResults]
    paper: PaperResults | None


class TaskAlarms(TypedDict):
    task: str
    episodes: int
    alarmed: int
    stopped: int
    retried: int
    assisted: int


class EpisodeRow(TypedDict):
    episode: str | int
    success: bool | None
    steps: int
    outcome: str
    alarm_step: int | None
    reason: str | None
    operator_steps: int
    error: str | None


class RunTotals(TypedDict):
    """What happened in a run, as it was recorded. docs/improving.md defines the keys."""

    success_rate: float | None
    labelled: int
    successes_by: dict[str, int]
    policy_success_rate: float | None
    policy_success_interval: Interval
    policy_success_range: list[float]
    retried: int
    retry_gain: float | None
    steps: int
    steps_saved: int | None
    seconds_saved: float | None
    operator_episode_share: float
    operator_step_share: float
    left_alone: Counts
    outcomes: dict[str, int]
    alarms_by_reason: dict[str, int]
    alarms_by_task: list[TaskAlarms]
    episodes: list[EpisodeRow]


class RunResults(TypedDict):
    """One of several runs or tables that were evaluated together. `measures` are the guard's."""

    name: str
    totals: RunTotals
    measures: Measures | None


class GuardFacts(TypedDict):
    """`rules` counts the episodes that each of the guard's rules judged. `score` names the commonest."""

    name: str | None
    score: str | None
    rules: dict[str, int]


class DataFacts(TypedDict):
    names: list[str]
    episodes: int
    tasks: int
    suites: list[str]
    models: list[str]
    chunk_steps: int | None


class Results(TypedDict):
    """All that `evaluate` found. In JSON, the guard's `Measures` stand beside these keys."""

    summary: str
    comparison: str | None
    stopping: str | None
    beats_timers: bool | None
    target_false_alarm_rate: float | None
    drift: str | None
    date: str
    data: DataFacts
    guard: GuardFacts | None
    own_calibration_episodes: int
    run: RunTotals | None
    runs: list[RunResults]
    pooled: dict[str, Measures] | None
    suites: list[SuiteResults]
    transfer: list[Transfer]
    notes: list[str]
