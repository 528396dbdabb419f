"""An OpenVLA model of our own behind /act."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from starlette.requests import Request

from vla_guard.core.errors import InputError
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.space import ActionSpace, openvla_gripper_axes
from vla_guard.policies.identity import identify
from vla_guard.policies.steps import step_from
from vla_guard.policies.tokens import resolve_key
from vla_guard.serve.act import Query
from vla_guard.serve.answers import Proposal
from vla_guard.serve.batcher import Batcher
from vla_guard.serve.robots import Robots
from vla_guard.serve.settings import Settings
from vla_guard.serve.wire import Body, encode_array

if TYPE_CHECKING:
    from vla_guard.openvla.model import OpenVLA

GPU_BATCH = 8
# A person at full stick moves at this share of the largest moves that the policy was trained on.
SHARE_OF_TRAINED = 0.25
# OpenVLA's gripper, as (open, closed).
RAW_GRIPPER = (1, 0)


class ModelPolicy:
    """An `ActPolicy`.

    Args:
        model: From `vla_guard.openvla.load`.
        robots: The server's. The steps are in the action space of their guard.
        batch_size: The most requests in one forward pass.
        allow_other_model: Go on even if the guard was calibrated on another model.
        unnorm_key: If given, a request for other action statistics is refused.
    """

    def __init__(
        self,
        model: "OpenVLA",
        robots: Robots,
        batch_size: int | None = None,
        allow_other_model: bool = False,
        unnorm_key: str | None = None,
    ) -> None:
        self._model, self._robots, self._guard = model, robots, robots.guard
        self._allow_other_model = allow_other_model
        self._only_key = unnorm_key
        self._identities: dict[str, ModelIdentity] = {}
        if len(model.norm_stats) == 1:
            self._check_key(None)
        # On a CPU, a batch gains little and would make one robot's rounding depend on the others.
        batch_size = model.warm_up(batch_size or (GPU_BATCH if model.device.type == "cuda" else 1))
        self._batcher = Batcher(model, batch_size, features="features" in robots.guard.signals)

    def read(self, body: Body, request: Request) -> Query:
        image = body.image()
        instruction = body.instruction(required=True) or ""
        key = self._check_key(body.text("unnorm_key"))
        statistics = self._model.get_action_stats(key)
        space = self._guard.space
        caller = body.caller(request)

        async def ask_policy() -> Proposal:
            memory = self._robots.memory(caller, instruction)
            if "drafter" not in memory:
                memory["drafter"] = self._model.new_drafter()
            prediction = await self._batcher.predict(image, instruction, key, memory["drafter"])
            step = step_from(prediction, statistics, space)
            return Proposal([step], encode_array(prediction.action), self._identities[key])

        client_space = space and _as_on_the_wire(space, statistics)
        return Query(instruction, image, body.signals(), ask_policy, client_space=client_space)

    def _check_key(self, unnorm_key: str | None) -> str:
        key = resolve_key(self._model.norm_stats, unnorm_key)
        if self._only_key not in (None, key):
            raise InputError(
                f"The person's speeds were taken from the statistics {self._only_key}, not {key}. Start the "
                "server with a --space that has `speeds`."
            )
        if key not in self._identities:
            identity = identify(self._model, key)
            if not self._allow_other_model:
                self._guard.check_model(identity)
            self._identities[key] = identity
        return key


def with_models_space(settings: Settings, model: "OpenVLA") -> tuple[Settings, str | None]:
    """For handoff, fill in what nobody declared of the action space from the model's statistics.

    Returns:
        The settings, and the `unnorm_key` of the statistics if any were used.
    """
    guard = settings.guard
    spaces = [space for space in (settings.space, guard and guard.space) if space]
    declared = next((space for space in spaces if not space.assumed), None)
    if settings.mode != "handoff" or any(space.speeds for space in spaces):
        return settings, None
    calibrated_on = guard.provenance.model if guard and guard.provenance else None
    keys = list(model.norm_stats)
    key = keys[0] if len(keys) == 1 else calibrated_on and calibrated_on.unnorm_key
    if key not in keys or (declared and declared.absolute):
        return settings, None
    statistics = model.get_action_stats(key)
    if declared is None:
        declared = ActionSpace.from_statistics(statistics)
        # Recorded as in the other modes, where no space is needed.
        assumed = spaces[0] if spaces else ActionSpace.assume(declared.dof)
        declared = assumed if assumed.moves_like(declared) else declared
    if declared.dof != len(statistics["q01"]):
        raise InputError(
            f"The action space has {declared.dof} axes, but the model has {len(statistics['q01'])}."
        )
    trained = np.maximum(np.abs(statistics["q01"]), np.abs(statistics["q99"]))[declared.motion_axes]
    if not trained.all():
        return replace(settings, space=declared.replace()), None
    space = declared.replace(speeds=SHARE_OF_TRAINED * trained)
    return replace(settings, space=space), key


def _as_on_the_wire(space: ActionSpace, statistics: Mapping[str, Any]) -> ActionSpace:
    """`space` with its two-valued grippers as the model returns them, which is what the client expects."""
    two_valued = {space.names[axis] for axis in openvla_gripper_axes(statistics) if axis < space.dof}
    grippers = {name: RAW_GRIPPER if name in two_valued else own for name, own in space.grippers.items()}
    return space.replace(grippers=grippers)
