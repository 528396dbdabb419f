"""What an evaluation is of: its guard, its data, and each run in that data."""

import os
from collections import defaultdict
from pathlib import Path

from vla_guard.core.provenance import ModelIdentity
from vla_guard.episodes import Dataset, Episode
from vla_guard.evaluation.metrics import measure
from vla_guard.evaluation.results import DataFacts, RunResults
from vla_guard.evaluation.scored import ScoredEpisodes
from vla_guard.evaluation.totals import run_totals


def by_run(episodes: list[Episode], scored: ScoredEpisodes | None) -> list[RunResults]:
    """Each run's own figures, where there are several, so that a pooled rate never stands alone."""
    by_source = defaultdict(list)
    for episode in episodes:
        by_source[episode.source].append(episode)
    if len(by_source) < 2:
        return []
    names = _source_names(episodes)
    runs = []
    for source, members in by_source.items():
        is_member = [episode.source == source for episode in scored.episodes] if scored else []
        measures = measure(scored.subset(is_member)) if scored and any(is_member) else None
        runs.append(
            RunResults(name=names.get(source, "other"), totals=run_totals(members), measures=measures)
        )
    return runs


def _source_names(episodes: list[Episode]) -> dict[Path | None, str]:
    """Each source's path from the folder that they all lie in. The rest would tell a reader too much."""
    paths = {source: source.resolve() for source in {episode.source for episode in episodes} if source}
    common = os.path.commonpath([path.parent for path in paths.values()]) if paths else ""
    return {source: path.relative_to(common).as_posix() for source, path in paths.items()}


def data_facts(dataset: Dataset) -> DataFacts:
    episodes = dataset.episodes
    return DataFacts(
        names=sorted(_source_names(episodes).values()),
        episodes=len(episodes),
        tasks=len({episode.key for episode in episodes}),
        suites=sorted({episode.suite for episode in episodes if episode.suite}),
        models=sorted({model_name(episode.model) for episode in episodes if episode.model}),
        chunk_steps=dataset.chunk_steps,
    )


def model_name(model: ModelIdentity) -> str:
    """A folder's name says little, so it gets the name of the data that its actions are scaled by."""
    if model.checkpoint and model.on_hub:
        return model.checkpoint
    return f"{model.checkpoint or 'unnamed'} ({model.unnorm_key})"
