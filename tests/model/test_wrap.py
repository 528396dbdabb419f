"""No action of a wrapped model gets past its guard or its recorder."""

import copy
import pickle

import numpy as np
import pytest

from vla_guard import BRIDGE, Guard, InputError, Recorder, read_episodes
from vla_guard.handoff import Control, Handoff, ScriptedOperator
from vla_guard.openvla.stock import StockOpenVLA
from vla_guard.scoring import TimerScorer

IMAGE = np.zeros((96, 96, 3), np.uint8)
TASK = "put the red block on the plate"


@pytest.fixture
def guard():
    return Guard(TimerScorer(), np.inf)


@pytest.mark.parametrize(
    "predict",
    [
        lambda policy, inputs: policy.act([IMAGE], [TASK]),
        lambda policy, inputs: policy.predict_with_entropy(**inputs),
        lambda policy, inputs: policy.train(False).predict_action(**inputs),
        lambda policy, inputs: policy.requires_grad_(False).to("cpu").predict_action(**inputs),
        lambda policy, inputs: copy.copy(policy).predict_action(**inputs),
        lambda policy, inputs: next(policy.modules()).predict_action(**inputs),
        lambda policy, inputs: dict(policy.named_modules())[""].predict_action(**inputs),
    ],
)
def test_every_way_to_an_action_is_judged(model, guard, inputs, predict):
    predict(guard.wrap(model), inputs)
    assert guard.verdict.step == 0


def test_the_model_inside_a_peft_wrapper_is_guarded_too(model, guard, inputs):
    peft = pytest.importorskip("peft")
    stock = StockOpenVLA(model)
    stock.config = {}
    policy = guard.wrap(peft.get_peft_model(stock, peft.LoraConfig(target_modules=["q_proj"])))
    for inner in (policy.base_model.model, policy.get_base_model(), policy.merge_and_unload()):
        inner.predict_action(**inputs)
    assert guard.verdict.step == 2


def test_what_cannot_be_judged_is_refused(model, guard, inputs):
    with pytest.raises(InputError, match="one image, not 2"):
        guard.wrap(model).act([IMAGE] * 2, [TASK] * 2)
    with pytest.raises(InputError, match=r"decode\(\) would give actions"):
        guard.wrap(model).decode(inputs["input_ids"].tolist(), inputs["pixel_values"])
    with pytest.raises(InputError, match=r"generate\(\) would give actions"):
        guard.wrap(StockOpenVLA(model)).generate(**inputs, max_new_tokens=7)
    for duplicate in (copy.deepcopy, pickle.dumps):
        with pytest.raises(InputError, match="cannot be deep-copied or pickled"):
            duplicate(guard.wrap(model))
    assert guard.wrap(model).get_action_dim() == 7
    guard.wrap(model).predict_action(**inputs)
    assert not guard.verdict.alarm


@pytest.mark.parametrize(("change", "passes"), [(np.array, True), (np.float32, True), (np.negative, False)])
def test_a_handoff_executes_only_the_action_that_was_judged(model, guard, inputs, change, passes):
    policy, handoff = guard.wrap(model), Handoff(guard, ScriptedOperator(), space="openvla")
    handoff.step(lambda: change(policy.predict_action(**inputs)))
    assert (handoff.control is Control.AUTONOMOUS, guard.verdict.step) == (passes, 0)


@pytest.mark.parametrize("guard_inside", [True, False])
def test_a_guard_and_a_recorder_share_one_prediction(model, guard, inputs, tmp_path, guard_inside):
    with Recorder(tmp_path, space=BRIDGE) as recorder:
        policy = recorder.wrap(guard.wrap(model)) if guard_inside else guard.wrap(recorder.wrap(model))
        recorder.start(task=TASK)
        guard.observe(position=[1, 2, 3])
        action = policy.predict_action(**inputs)
        recorder.end(success=True)
    (episode,) = read_episodes(tmp_path).episodes
    np.testing.assert_array_equal(episode.actions, [[*action[:6], action[6].round()]])
    np.testing.assert_array_equal(episode.entropy, [guard.verdict.entropy])
    assert (episode.position.tolist(), episode.scores.tolist()) == ([[1, 2, 3]], [1])
    assert episode.model.unnorm_key == "demo"


def test_the_hook_and_our_model_give_the_same_features_and_only_when_asked(model, inputs, tmp_path):
    def recorded(name, vla, features):
        with Recorder(tmp_path / name, features=features) as recorder:
            recorder.start(task=TASK)
            recorder.wrap(vla).predict_action(**inputs)
            return recorder.end(success=True).signals

    ours, hooked = recorded("ours", model, True), recorded("hooked", StockOpenVLA(model), True)
    assert ours["features"].shape == (1, 96)
    np.testing.assert_allclose(ours["features"], hooked["features"], atol=1e-3)
    assert not recorded("plain", model, False)


def test_a_recorders_guard_judges_what_the_recorder_wraps(model, guard, inputs, tmp_path):
    with Recorder(tmp_path, guard=guard) as recorder:
        recorder.start(task=TASK)
        guard.wrap(recorder.wrap(model)).predict_action(**inputs)
        recorder.wrap(model).predict_action(**inputs)
        assert recorder.end(success=True).scores.tolist() == [1, 2]


def test_a_handoff_refuses_the_models_own_gripper_where_holds_are_in_another_convention(model, guard, inputs):
    policy, handoff = guard.wrap(model), Handoff(guard, ScriptedOperator(), space="libero")
    with pytest.raises(InputError, match="Convert it in the policy"):
        handoff.step(lambda: policy.predict_action(**inputs))
