"""Whatever is guessed, the result is that of greedy decoding."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scripts.benchmark.speculation import count_passes, real_tokens
from vla_guard.openvla.drafts import PROMPT, Draft, Drafter
from vla_guard.openvla.fast import GPU_DRAFT_SIZE
from vla_guard.policies.tokens import ActionTokens

TOKENS = ActionTokens()
actions = st.lists(st.integers(TOKENS.start - 2, TOKENS.start + 6), min_size=7, max_size=7)


class Guesser:
    """Knows the action, and guesses its next `right` tokens, each beside a wrong one with a child."""

    def __init__(self, action, right):
        self.action, self.right = action, right

    def draft(self, known, axes, size):
        draft, parent = Draft(known), len(known) - 1
        for depth, token in enumerate(self.action[len(known) : axes - 1]):
            if depth == 0 and len(known) < 2:
                draft.add(draft.add(parent, token - 1), self.action[len(known) + 1])
            parent = draft.add(parent, token if depth < self.right else token + 1)
        return draft

    def learn(self, ids):
        assert ids == self.action


@pytest.mark.parametrize(("right", "passes"), [(6, 1), (2, 3), (1, 4), (0, 7)])
def test_right_wrong_and_partly_right_drafts_give_the_golden_logits(golden_model, golden_io, right, passes):
    for case, expected in enumerate(golden_io["token_ids"]):
        prompt = golden_io[f"input_ids_{case}"].ravel().tolist()
        pixel_values = torch.tensor(golden_io[f"pixel_values_{golden_io['case_image'][case]}"])[None]
        ids, logits, _ = golden_model.decode(
            [prompt], pixel_values, drafters=[Guesser(expected.tolist(), right)]
        )
        np.testing.assert_array_equal(ids[0], expected)
        np.testing.assert_allclose(logits[0], golden_io["action_logits"][case], atol=1e-3, rtol=0)
        assert golden_model.fast.latest.run.passes == passes


@pytest.mark.parametrize("dof", [1, 2, 14])
def test_actions_of_any_length(model, inputs, dof):
    arguments = inputs["input_ids"].tolist(), inputs["pixel_values"], dof
    expected = model.decode(*arguments, use_cache=False)
    for _ in range(2):
        found = model.decode(*arguments, drafters=[model.drafter])
        np.testing.assert_array_equal(found.ids, expected.ids)
        np.testing.assert_allclose(found.logits, expected.logits, atol=1e-3)
        assert model.fast.latest.mode.speculative


def test_only_predict_action_and_callers_with_a_drafter_speculate(model, inputs):
    for _ in range(2):
        model.predict_action(**inputs)
    assert model.fast.latest.run.passes <= 2
    images, drafters = [np.zeros((9, 9, 3), np.uint8)] * 2, [model.new_drafter(), model.new_drafter()]
    model.act(images[:1], ["put the"])
    assert not model.fast.latest.mode.speculative
    # Drafters also learn from a batch.
    model.act(images, ["put the"] * 2, drafters=drafters)
    model.act(images[:1], ["put the"], drafters=drafters[1:])
    assert model.fast.latest.mode.speculative and model.fast.latest.run.passes <= 2


@given(st.lists(actions, max_size=5), actions, st.integers(0, 6), st.integers(6, 40))
def test_a_draft_is_a_tree_of_distinct_guesses_after_the_known_tokens(history, action, known, size):
    drafter = Drafter(TOKENS)
    for earlier in history:
        drafter.learn(earlier)
    draft = drafter.draft(action[:known], 7, size)
    assert draft.tokens[:known] == action[:known] and len(draft.tokens) <= size
    assert len(set(zip(draft.parents, draft.tokens))) == len(draft.tokens)
    ancestry = draft.ancestry(size)
    assert ancestry.sum(axis=1).max() <= 6
    for node, parent in enumerate(draft.parents):
        assert PROMPT <= parent < node
        assert ancestry[node, : min(known, node)].all()


def test_real_episodes_take_well_under_seven_passes(reference):
    for suite, episodes in real_tokens(reference).items():
        assert 1 < count_passes(episodes[::10], GPU_DRAFT_SIZE) <= 4.2, suite


def test_in_float32_a_near_tie_is_left_to_greedy_decoding(model, inputs):
    arguments = inputs["input_ids"].tolist(), inputs["pixel_values"]
    token = model.decode(*arguments).ids[0, 3]
    head = model.get_output_embeddings().weight
    head[token + 1] = head[token] * (1 + 1e-7)
    expected = model.decode(*arguments)
    for _ in range(3):
        np.testing.assert_array_equal(
            model.decode(*arguments, drafters=[model.drafter]).logits, expected.logits
        )
