"""The results as tables. The terminal, the report and the CSV files all show these."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from vla_guard.evaluation.comparison import GUARD
from vla_guard.evaluation.results import Measures, PaperRow, RunResults, RunTotals, SuiteResults, Transfer

COUNT, PERCENT, FINE_PERCENT = ",.0f", ".0%", ".1%"
# A spreadsheet runs a cell that begins with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Column(NamedTuple):
    """`key` finds the value in a row, and `spec` formats it. `published` marks the paper's own figures."""

    heading: str
    key: str
    spec: str = COUNT
    published: bool = False

    def show(self, value: float | None) -> str:
        return "-" if value is None or math.isnan(value) else format(value, self.spec)


class Table(NamedTuple):
    """Each row is a name, under the heading `subject`, and figures by key. The key "intervals" holds any."""

    title: str
    subject: str
    columns: list[Column]
    rows: list[tuple[str, Mapping[str, Any]]]

    def as_csv(self) -> str:
        """Unrounded, with shares from 0 to 1, and with two more columns for each interval."""
        fields: list[dict[str, object]] = []
        for name, row in self.rows:
            fields.append({self.subject: f"'{name}" if name.lstrip(" ").startswith(FORMULA_STARTS) else name})
            for heading, key, *_ in self.columns:
                ends = zip((f"{heading}, low", f"{heading}, high"), row.get("intervals", {}).get(key, ()))
                for label, value in ((heading, row.get(key)), *ends):
                    fields[-1][label] = None if value is None or math.isnan(value) else value
        file = io.StringIO()
        writer = csv.DictWriter(file, list(dict.fromkeys(label for row in fields for label in row)))
        writer.writeheader()
        writer.writerows(fields)
        return file.getvalue()


HEADLINE = [
    Column("Steps saved", "steps_saved", PERCENT),
    Column("False alarms", "false_alarm_rate", FINE_PERCENT),
    Column("Recall", "recall", ".2f"),
]
STOPPING = [
    Column("All steps saved", "all_steps_saved", PERCENT),
    Column("Success if stopped", "success_rate_stopped", FINE_PERCENT),
]
RANKING = [
    Column("AUROC", "auroc", ".2f"),
    Column("Truncated AUROC", "auroc_truncated", ".2f"),
    Column("Within-task AUROC", "auroc_within_task", ".2f"),
]
EPISODES, SUCCESS = Column("Episodes", "episodes"), Column("Success", "success_rate", FINE_PERCENT)
CAUGHT = [Column("Failures caught", "caught"), Column("False alarms", "false_alarms")]


def methods_table(title: str, methods: dict[str, Measures], brief: bool = False) -> Table:
    """Each method's measures. `brief` keeps those that fit a terminal."""
    columns = [*HEADLINE, *STOPPING, *RANKING[:2]]
    if not brief:
        columns = [*HEADLINE, Column("Median alarm step", "alarm_step"), *STOPPING, *RANKING]
        columns += (
            [EPISODES]
            if any(row["episodes"] != methods[GUARD]["episodes"] for row in methods.values())
            else []
        )
    return Table(title, "Method", columns, list(methods.items()))


def runs_table(runs: list[RunResults]) -> Table:
    """Each run's success rate, as recorded and for the policy alone, and the guard's measures on it."""
    rows: list[tuple[str, Mapping[str, Any]]] = []
    for run in runs:
        totals, measures = run["totals"], run["measures"]
        intervals = {"policy_success_rate": totals["policy_success_interval"]}
        intervals |= measures["intervals"] if measures else {}
        row = {**totals, **(measures or {}), "episodes": len(totals["episodes"]), "intervals": intervals}
        # A run's totals count the steps saved, where the measure is a share.
        rows.append((run["name"], row | {"steps_saved": measures["steps_saved"] if measures else None}))
    own = Column("Policy alone", "policy_success_rate", FINE_PERCENT)
    return Table("Each run", "Run", [EPISODES, SUCCESS, own, *HEADLINE], rows)


def alarm_tables(name: str, totals: RunTotals) -> list[Table]:
    """A run's recorded alarms, by reason and by task. `name` ends the titles."""
    by_reason = [(reason, {"alarms": count}) for reason, count in totals["alarms_by_reason"].items()]
    by_task = [(row["task"], row) for row in totals["alarms_by_task"]]
    endings = [key for key in ("stopped", "retried", "assisted") if key in totals["outcomes"]]
    columns = [Column(key.capitalize(), key) for key in ("episodes", "alarmed", *endings)]
    return [
        Table(f"Alarms by reason{name}", "Reason", [Column("Alarms", "alarms")], list(by_reason)),
        Table(f"Alarms by task{name}", "Task", columns, list(by_task)),
    ]


def tasks_table(suite: SuiteResults) -> Table:
    columns = [EPISODES, SUCCESS, Column("Failures", "failures"), *CAUGHT]
    rows: list[tuple[str, Mapping[str, Any]]] = [(row["task"], row) for row in suite["tasks"]]
    total = {key: sum(row[key] for _, row in rows) for _, key, *_ in columns}
    rows.append(("All tasks", total | {"success_rate": suite["success_rate"]}))
    if suite["published_success_rate"]:
        rows.append(("The paper's", {"episodes": 500, "success_rate": suite["published_success_rate"]}))
    return Table("By task", "Task", columns, rows)


def reasons_table(title: str, alarms: Iterable[tuple[str, bool]]) -> Table:
    """`alarms` has the reason for each alarm, and whether its episode succeeded."""
    counts: dict[str, dict[str, int]] = {}
    for reason, success in alarms:
        counts.setdefault(reason, {"caught": 0, "false_alarms": 0})[
            "false_alarms" if success else "caught"
        ] += 1
    rows = sorted(counts.items(), key=lambda row: -sum(row[1].values()))
    return Table(title, "Reason", CAUGHT, list(rows))


def table_1(table: dict[str, PaperRow]) -> Table:
    """The paper's Table 1, with its published figures where it has any."""
    headings = {
        "auroc": "AUROC",
        "accuracy": "Accuracy",
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
    }
    columns = [Column(heading, key, ".3f") for key, heading in headings.items()]
    if any(row["published"] for row in table.values()):
        columns[2:2] = [
            Column(f"The paper's {headings[key]}", f"paper {key}", ".3f", True)
            for key in ("auroc", "accuracy")
        ]
    rows: list[tuple[str, Mapping[str, Any]]] = [
        (name, {**row, **{f"paper {key}": value for key, value in (row["published"] or {}).items()}})
        for name, row in table.items()
    ]
    return Table("The paper's Table 1, on this data", "Method", columns, rows)


def table_2(transfer: list[Transfer]) -> Table:
    columns = [Column(name, name, ".3f") for name in transfer[0]["auroc"]]
    columns.append(Column("The paper's, transferred", "published", ".3f", True))
    rows: list[tuple[str, Mapping[str, Any]]] = [
        (f"{row['source']} → {row['target']}", {**row["auroc"], "published": row["published"]})
        for row in transfer
    ]
    return Table("The paper's Table 2, on this data", "Tuned on, tested on", columns, rows)
