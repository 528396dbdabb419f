"""Episodes: the record, the recorder, a run's folder, and importers for users' own files."""

from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.reading import Data, as_dataset, read_episodes
from vla_guard.episodes.record import Episode, Outcome, Scene
from vla_guard.episodes.recorder import Recorder

__all__ = ["Data", "Dataset", "Episode", "Outcome", "Recorder", "Scene", "as_dataset", "read_episodes"]
