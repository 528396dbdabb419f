from functools import partial

import numpy as np

from vla_guard import openvla
from vla_guard.openvla.speculation import SpeculativeDecoder
from vla_guard.rollout import Job, Plan, play
from vla_guard.sim.suites import find_suite


def test_the_demo_policy_plays_the_same_episodes_in_fewer_passes(monkeypatch):
    # The second of these has two logits that are one float32 step apart.
    jobs = [Job(scene.name, scene) for scene in find_suite("demo").scenes(episodes=[1])]
    passes, decode = [], SpeculativeDecoder.__call__

    def counted(decoder, *arguments):
        result = decode(decoder, *arguments)
        passes.append(decoder.passes)
        return result

    monkeypatch.setattr(SpeculativeDecoder, "__call__", counted)
    guessed = [result.episode for result in play(jobs, Plan("demo", workers=0))]
    assert len(passes) >= sum(map(len, guessed)) and np.mean(passes) < 4

    monkeypatch.setattr(openvla, "load", partial(openvla.load, speculate=False))
    passes.clear()
    for ours, (greedy, *_) in zip(guessed, play(jobs, Plan("demo", workers=0)), strict=True):
        assert ours.outcome == greedy.outcome
        np.testing.assert_array_equal(ours.actions, greedy.actions)
        np.testing.assert_allclose(ours.entropy, greedy.entropy, atol=1e-3)
    assert not passes
