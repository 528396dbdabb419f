"""Whether a guard can score a data set, and under which of its rules."""

from dataclasses import replace

from vla_guard.core.errors import InputError
from vla_guard.core.profile import GRIP_MARGIN, MismatchCheck
from vla_guard.core.provenance import SAFE_ENTROPY_DIFFERS
from vla_guard.core.space import ActionSpace
from vla_guard.core.step import Trajectory
from vla_guard.episodes.dataset import Dataset
from vla_guard.episodes.record import Episode
from vla_guard.guard import Guard, Rule

# Enough to tell whether most episodes are in other units than the calibration's.
EPISODES_TO_CHECK, STEPS_TO_CHECK = 25, 100


def match_guard(dataset: Dataset, guard: Guard) -> Dataset:
    """`dataset` as `guard` reads it: in the guard's action space, with notes on anything doubtful.

    Raises:
        InputError: If the guard's scores of these episodes would mean nothing.
    """
    episodes = [episode for episode in dataset.episodes if len(episode)]
    if not episodes:
        return dataset
    if guard.dof not in (None, episodes[0].dof):
        raise InputError(f"The guard takes {guard.dof} axes, and these episodes have {episodes[0].dof}.")
    if guard.provenance:
        guard.provenance.check_rate(dataset.control_rate)
    dataset = replace(_in_guards_space(dataset, guard), chunk_steps=guard.chunk_steps)
    _check_inputs(dataset, guard)
    _check_units(dataset, guard)

    calibrated_on = guard.provenance.model if guard.provenance else None
    differences = {calibrated_on.difference(e.model) for e in episodes if calibrated_on and e.model}
    notes = [
        f"These episodes come from another model than the guard was calibrated on: {difference}."
        for difference in sorted(filter(None, differences))
    ]
    known_suites = guard.provenance.suites if guard.provenance else []
    other_suites = sorted({episode.suite for episode in episodes if episode.suite} - set(known_suites))
    if known_suites and other_suites:
        notes.append(f"The guard is for {', '.join(known_suites)}, and not for {', '.join(other_suites)}.")
    return replace(dataset, notes=dataset.notes + notes)


def rule_for(guard: Guard, trajectory: Trajectory) -> Rule:
    """The rule that would have judged this episode live."""
    return guard.rule_for(trajectory.task, trajectory.signals, trajectory.entropy is not None)


def _in_guards_space(dataset: Dataset, guard: Guard) -> Dataset:
    """Declared actions have their grippers converted. Undeclared ones are read as the guard would live."""
    own = dataset.action_space
    guards = guard.scored_space(own.dof)
    if dataset.space is None:
        dataset = dataset if guards == own else replace(dataset, space=guards)
        dataset.check_space()
        return dataset
    if guard.space is None and guard.provenance is None:
        return dataset
    if not own.moves_like(guards):
        raise InputError(f"The guard takes actions of {guards}, and these episodes are of {own}.")
    return dataset.converted_to(guards)


def _check_inputs(dataset: Dataset, guard: Guard) -> None:
    """Refuse episodes that lack what the guard's score reads, or that hold it in another form."""
    space, provenance = dataset.action_space, guard.provenance
    for episode in dataset.unaided():
        trajectory = episode.trajectory(space)
        try:
            scorer = rule_for(guard, trajectory).scorer
        except InputError as error:
            raise InputError(f"The guard cannot score the episode {episode.name}. {error}") from error
        if scorer.needs_entropy and provenance and provenance.entropy_from_safe != dataset.entropy_from_safe:
            raise InputError(
                "Either this guard or these episodes come from SAFE's logger, and the other does not. "
                f"{SAFE_ENTROPY_DIFFERS} Calibrate with --no-entropy."
            )
        for name in scorer.signals:
            size = trajectory.signals[name].shape[1]
            expected = provenance.signal_sizes.get(name, size) if provenance else size
            if size != expected:
                raise InputError(f"The guard's {name} has {expected} numbers, and these episodes' {size}.")


def _check_units(dataset: Dataset, guard: Guard) -> None:
    """Refuse episodes of which most would raise a fault about their units."""
    episodes = dataset.unaided()
    sample = episodes[:: max(1, len(episodes) // EPISODES_TO_CHECK)]
    mismatches = [_first_mismatch(episode, dataset.action_space, guard) for episode in sample]
    found = list(filter(None, mismatches))
    if 2 * len(found) > len(sample):
        raise InputError(f"These episodes do not match the calibration's: {found[0]}.")


def _first_mismatch(episode: Episode, space: ActionSpace, guard: Guard) -> str | None:
    if guard.provenance is None or guard.provenance.profile is None:
        return None
    trajectory = episode.trajectory(space)
    # Live, one episode may begin with another grip. If most do, the gripper is the other way round.
    for axis, (lowest, highest) in zip(space.gripper_axes, guard.provenance.profile.first_grips):
        if not lowest - GRIP_MARGIN <= trajectory.actions[0, axis] <= highest + GRIP_MARGIN:
            name, command = space.names[axis], episode.actions[0, axis]
            return f"they begin with the {name} command {command:g}, so declare which is open with --space"
    check = MismatchCheck(guard.provenance.profile, rule_for(guard, trajectory).scorer.signals)
    for step in range(min(len(episode), STEPS_TO_CHECK)):
        signals = {name: rows[step] for name, rows in trajectory.signals.items()}
        mismatch = check.advance(
            space, episode.actions[step].tolist(), trajectory.actions[step].tolist(), signals
        )
        if mismatch:
            return mismatch
    return None
