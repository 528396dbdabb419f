"""Episodes: the record, a run's folder, and importers for users' own files."""

from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.reading import Data, as_dataset, read_episodes
from vla_guard.episodes.record import Episode, Outcome, Scene

__all__ = ["Data", "Dataset", "Episode", "Outcome", "Scene", "as_dataset", "read_episodes"]
