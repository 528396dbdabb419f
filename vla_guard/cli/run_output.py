"""What `run`, `replay` and `demo` print while episodes are played, and afterwards."""

from rich.progress import MofNCompleteColumn, Progress

from vla_guard.cli import output
from vla_guard.core.wording import counted
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.evaluation.drift import as_recorded, find_drift
from vla_guard.evaluation.sentences import STOPPING_WARNING, describe_run
from vla_guard.evaluation.totals import run_totals
from vla_guard.guard import Guard
from vla_guard.rollout.recording import RunListener
from vla_guard.scoring.kinds import OwnScores

REASONS_SHOWN = 3


class ProgressBar(RunListener):
    """A line for each episode, above a bar. Use it in a `with` block."""

    def __init__(self) -> None:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self._progress = Progress(*columns, console=output.err, transient=True)

    def started(self, total: int, done: int) -> None:
        self._bar = self._progress.add_task("episodes", total=total, completed=done)
        self._progress.start()

    def finished(self, episode: Episode) -> None:
        self._progress.advance(self._bar)
        output.err.print(output.plain(describe(episode)), soft_wrap=True)

    def page_is_ready(self, url: str) -> None:
        output.err.print(f"The operator's page: {url}", style="bold", soft_wrap=True)

    def note(self, text: str) -> None:
        output.notes([text])

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.stop()


def describe(episode: Episode) -> str:
    """One line on how an episode went."""
    outcome = episode.outcome.value
    if episode.outcome in (Outcome.ASSISTED, Outcome.RETRIED) and episode.success is not None:
        outcome += " (success)" if episode.success else " (failure)"
    elif episode.ending:
        outcome += f" ({episode.ending})"
    sentences = [f"{episode.name}: {outcome} after {counted(len(episode), 'step')}"]
    sentences += [f"Alarm at step {alarm.step}, {alarm.reason}" for alarm in episode.alarms]
    if episode.error:
        sentences.append(episode.error)
    return ". ".join(sentences)


def summarise(
    episodes: list[Episode], as_json: bool, guard: str | None = None, scores: OwnScores = ()
) -> int:
    """Print the totals, and return the exit status: 1 if anything crashed.

    Args:
        episodes: Those that were played.
        as_json: Whether to print JSON in place of sentences.
        guard: The file or name of the guard that the episodes were played under.
        scores: The classes of the user's own scores, if that file uses any.
    """
    totals = run_totals(episodes)
    loaded = Guard.load(guard, scores=scores) if guard else None
    drift = find_drift(loaded, as_recorded(loaded, episodes)) if loaded else None
    if as_json:
        output.print_json({**totals, "drift": drift})
    else:
        for sentence in describe_run(totals):
            output.say(sentence)
        reasons = list(totals["alarms_by_reason"].items())
        if reasons:
            output.say("The commonest reasons for an alarm:" if len(reasons) > REASONS_SHOWN else "Alarms:")
        for reason, count in reasons[:REASONS_SHOWN]:
            output.say(f"{count:6}  {reason}")
    if "stopped" in totals["outcomes"] and guard:
        output.notes([STOPPING_WARNING])
    if drift:
        output.notes([drift])
    return int(any(episode.error for episode in episodes))
