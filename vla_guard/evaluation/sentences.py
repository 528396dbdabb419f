"""The figures in words. The terminal and the report both print these, so that they agree."""

from scipy.stats import binom

from vla_guard.core.wording import counted, some_of
from vla_guard.evaluation.comparison import GUARD, Comparison
from vla_guard.evaluation.drift import ONE_LOOK_LEVEL, chance_of_false_alarms
from vla_guard.evaluation.metrics import exact_interval
from vla_guard.evaluation.results import Measures, Results, RunResults, RunTotals
from vla_guard.evaluation.timers import TASK_TIMER, TIMER
from vla_guard.guard import Guard

# A smaller share would be printed as 0%.
NOTICEABLE = 0.005
STOPPING_WARNING = (
    "Stopping lowers a benchmark's score, since a stopped episode counts as a failure and might have "
    "succeeded. For a score to publish, run with --on-alarm log."
)


def describe_comparison(comparison: Comparison) -> str:
    """Whether the guard beats the timers, with the figures of all three."""
    failed = comparison.scored[GUARD].failed
    if failed.all() or not failed.any():
        missing = "successes" if failed.all() else "failures"
        return f"Whether the guard beats a timer cannot be told from episodes with no {missing}."
    ruling = {True: "beats", False: "does not beat", None: "does not clearly beat"}[comparison.beats_timers()]
    ours, timer, task_timer = (
        "{steps_saved:.0%} at {false_alarm_rate:.1%}".format(**comparison.methods[name])
        for name in (GUARD, TIMER, TASK_TIMER)
    )
    return (
        f"The guard {ruling} the timers: of a failed episode's steps it saves {ours} false alarms, "
        f"a timer {timer}, and a per-task timer {task_timer}."
    )


def describe_excess(guard: Measures, target: float, calibrated: Guard | None) -> str:
    """Whether chance explains false alarms above the `target` rate. A study has no `calibrated` guard."""
    successes = guard["episodes"] - guard["failures"]
    alarms = round(guard["false_alarm_rate"] * successes)
    chance = binom.sf(alarms - 1, successes, target)
    if calibrated:
        # One guard's true rate also depends on the luck of its calibration.
        chance = chance_of_false_alarms(calibrated, alarms, successes)
    ruling = "which may well be chance" if chance >= ONE_LOOK_LEVEL else "by more than chance explains"
    return (
        f"Its false alarms ({alarms} of {counted(successes, 'success')}) are above the target of "
        f"{100 * target:.3g}%, {ruling}: a guard that meets the target has that many or more "
        f"{f'{chance:.0%}' if chance >= 0.01 else 'under 1%'} of the time."
    )


def describe_stopping(guard: Measures) -> str:
    """What stopping at every alarm would save and cost, over successes and failures together."""
    saved, before, after = (
        guard["all_steps_saved"],
        guard["success_rate_unstopped"],
        guard["success_rate_stopped"],
    )
    change = f"lower the success rate from {before:.1%} to" if after < before else "leave the success rate at"
    figures = (
        f"Over all {counted(guard['episodes'], 'measured episode')}, stopping at every alarm would save "
        f"{saved:.0%} of the steps, and {change} {after:.1%}."
    )
    if not before or saved < NOTICEABLE:
        return figures
    # Running fewer episodes keeps the successes per step as they are.
    gain = after / before / (1 - saved) - 1
    if gain < NOTICEABLE:
        return f"{figures} That is no better than running fewer episodes: no more tasks are done per step."
    return (
        f"{figures} That gets {gain:.0%} more tasks done per step. To measure a success rate, it is no "
        f"better than running {saved:.0%} fewer episodes, which saves as much and biases nothing."
    )


def describe_outcomes(totals: RunTotals) -> str:
    """How a run's episodes ended, and how often the task was done."""
    outcomes, rate = totals["outcomes"], totals["success_rate"]
    nouns = ("success", "failure")
    counts = ", ".join(counted(n, name) if name in nouns else f"{n} {name}" for name, n in outcomes.items())
    ended = f"{counted(sum(outcomes.values()), 'episode')}: {counts}."
    if rate is None:
        return f"{ended} None has a label yet, so there is no success rate."
    is_all = totals["labelled"] == sum(outcomes.values()) - outcomes.get("crashed", 0)
    among = "" if is_all else f" of the {totals['labelled']} whose result is known"
    return f"{ended} The task was done in {rate:.1%}{among}."


def describe_runs(runs: list[RunResults]) -> str:
    """Each run's own success rate, in place of one for them all."""
    rates = [(run["name"], run["totals"]["success_rate"]) for run in runs]
    each = some_of([f"{'unknown' if rate is None else f'{rate:.1%}'} in {name}" for name, rate in rates])
    return f"These are {len(runs)} runs, whose success rates are {each}."


def each_run(results: Results) -> list[tuple[str, RunTotals]]:
    """The name and totals of each run that the report tells of. A single run needs no name."""
    if not results["run"]:
        return []
    return [(run["name"], run["totals"]) for run in results["runs"]] or [("", results["run"])]


def describe_run(totals: RunTotals, name: str = "") -> list[str]:
    """How a run ended, and what the guard, the retries and the operator did for it."""
    lines = [f"{name}, {describe_outcomes(totals)}" if name else describe_outcomes(totals)]
    lowest, highest = totals["policy_success_range"]
    if lowest < highest and totals["success_rate"] is not None:
        lines.append(_describe_own_rate(totals))
    if totals["retried"]:
        lines.append(_describe_retries(totals))
    if totals["operator_step_share"]:
        lines.append(
            f"The operator was needed in {totals['operator_episode_share']:.0%} of episodes and "
            f"{totals['operator_step_share']:.0%} of steps, and had a hand in "
            f"{counted(totals['successes_by']['operator'], 'success')}."
        )
    if totals["steps_saved"]:
        lines.append(_describe_savings(totals, totals["steps_saved"]))
    alone = totals["left_alone"]
    if alone["episodes"] and totals["alarms_by_reason"]:
        lines.append(
            f"Of the {alone['episodes']} that ran on whatever the guard said, {alone['false_alarms']} of "
            f"{counted(alone['successes'], 'success')} and {alone['caught']} of "
            f"{counted(alone['failures'], 'failure')} alarmed."
        )
    return lines


def duration(seconds: float) -> str:
    """A time in a unit that suits it.

    >>> duration(42.4), duration(600), duration(9000)
    ('42 s', '10 min', '2.5 h')
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _describe_own_rate(totals: RunTotals) -> str:
    if totals["policy_success_rate"] is None:
        lowest, highest = totals["policy_success_range"]
        return (
            f"Left to itself the policy would have succeeded in {lowest:.1%} to {highest:.1%}. "
            "To narrow that, let some episodes run on past their alarms, with --run-on 0.2."
        )
    lowest, highest = totals["policy_success_interval"]
    return (
        f"Left to itself the policy succeeds in about {totals['policy_success_rate']:.0%} "
        f"(95% interval: {lowest:.0%} to {highest:.0%}), judging by the episodes that ran to their end."
    )


def _describe_retries(totals: RunTotals) -> str:
    rescued, gain = totals["successes_by"]["retry"], totals["retry_gain"]
    figures = f"Of {counted(totals['retried'], 'retried episode')}, {rescued} succeeded with no person's help"
    if gain is None:
        return f"{figures}. Some of those might have succeeded anyway."
    return (
        f"{figures}. Allowing for those that would have succeeded anyway, retrying changed the success "
        f"rate by about {100 * gain:+.0f} points."
    )


def _describe_savings(totals: RunTotals, steps_saved: int) -> str:
    share = steps_saved / (steps_saved + totals["steps"])
    seconds = round(totals["seconds_saved"] or 0)
    time = f", or {duration(seconds)} of episode time" if seconds else ""
    saved = f"Stopping saved up to {counted(steps_saved, 'step')} ({share:.0%} of the run){time}."
    if "unlabelled" in totals["outcomes"]:
        return saved
    # What the same steps would have shown of the policy's rate, had fewer episodes all run to their end.
    fewer = int((1 - share) * totals["labelled"])
    rate = totals["policy_success_rate"] or totals["policy_success_range"][0]
    unguarded, guarded = exact_interval(round(rate * fewer), fewer), totals["policy_success_interval"]
    if unguarded[1] - unguarded[0] <= guarded[1] - guarded[0]:
        saved += (
            " To measure the policy's success rate, that was no better than running fewer episodes: "
            f"{fewer} with no guard take as many steps, and give a narrower interval."
        )
    return saved
