"""What `run`, `replay` and `demo` print while episodes are played, and afterwards."""

from rich.progress import MofNCompleteColumn, Progress

from vla_guard.cli import output
from vla_guard.episodes.record import Episode, Outcome
from vla_guard.evaluation.totals import run_totals
from vla_guard.rollout.recording import RunListener
from vla_guard.scoring.kinds import OwnScores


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
    if episode.outcome is Outcome.ASSISTED:
        outcome += " (success)" if episode.success else " (failure)"
    elif episode.ending:
        outcome += f" ({episode.ending})"
    sentences = [f"{episode.name}: {outcome} after {len(episode)} steps"]
    sentences += [f"Alarm at step {alarm.step}, {alarm.reason}" for alarm in episode.alarms]
    if episode.error:
        sentences.append(episode.error)
    return ". ".join(sentences)


def summarise(
    episodes: list[Episode], as_json: bool, guard: str | None = None, scores: OwnScores = ()
) -> int:
    """Print the totals, and return the exit status: 1 if anything crashed."""
    totals = run_totals(episodes)
    if as_json:
        output.print_json(totals)
    else:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in totals["outcomes"].items())
        output.say(f"{len(episodes)} episodes: {counts}. The task was done in {totals['success_rate']:.1%}.")
        if totals["operator_step_share"]:
            output.say(
                f"The operator was needed in {totals['operator_episode_share']:.0%} of episodes "
                f"and {totals['operator_step_share']:.0%} of steps."
            )
    return int(any(episode.error for episode in episodes))
