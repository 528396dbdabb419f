"""Which tasks may share a threshold and a deadline.

Long tasks score higher than short ones, and each benchmark suite has a policy of its own. Under one
threshold the long ones would get the false alarms, and the short ones the late alarms.
"""

from collections import defaultdict

import numpy as np

from vla_guard.calibration.records import Records

# Tasks are split in two where the one side typically takes this many times as long as the other.
LONGER = 2.0


def task_groups(records: Records) -> list[frozenset[str]]:
    """The tasks that have successes, by suite and then by length. The group with most successes is first."""
    by_suite: dict[str | None, dict[str, float]] = defaultdict(dict)
    for task in sorted(set(records.tasks[records.success])):
        successes = np.flatnonzero(records.success & (records.tasks == task))
        by_suite[records.suites[successes[0]]][task] = float(np.median(records.lengths[successes]))
    groups = [group for steps in by_suite.values() for group in _by_length(steps)]
    return sorted(groups, key=lambda group: -records.count_successes(records.in_tasks(group)))


def _by_length(steps: dict[str, float]) -> list[frozenset[str]]:
    """Split tasks, given with their typical steps, at the cut that leaves each side most alike."""
    tasks = sorted(steps, key=steps.__getitem__)
    if len(tasks) > 1:
        logs = np.log([steps[task] for task in tasks])
        cut = min(
            range(1, len(tasks)), key=lambda at: at * logs[:at].var() + (len(logs) - at) * logs[at:].var()
        )
        if logs[cut:].mean() - logs[:cut].mean() >= np.log(LONGER):
            sides = ({task: steps[task] for task in side} for side in (tasks[:cut], tasks[cut:]))
            return [group for side in sides for group in _by_length(side)]
    return [frozenset(tasks)]
