"""An OpenVLA model of our own behind /act, as `serve --checkpoint` runs it."""

from typing import TYPE_CHECKING, Any

from starlette.requests import Request

from vla_guard.core.actions import Array
from vla_guard.core.provenance import ModelIdentity
from vla_guard.core.step import Chunk
from vla_guard.policies.identity import identify
from vla_guard.policies.steps import step_from, two_valued_axes
from vla_guard.policies.tokens import resolve_key
from vla_guard.serve.act import act_route
from vla_guard.serve.answers import ActionRequest, Caller, PolicyAnswer
from vla_guard.serve.batcher import Batcher
from vla_guard.serve.robots import Robots
from vla_guard.serve.server import Server
from vla_guard.serve.wire import Body, encode_array

if TYPE_CHECKING:
    from vla_guard.openvla.model import OpenVLA

GPU_BATCH = 8


def model_server(
    model: "OpenVLA", server: Server, batch_size: int | None = None, allow_other_model: bool = False
) -> Server:
    """`server`, with OpenVLA's /act route added. The other arguments are those of `ModelPolicy`."""
    server.add([act_route(server, ModelPolicy(model, server.robots, batch_size, allow_other_model))])
    return server


class ModelPolicy:
    """An `ActPolicy`.

    Args:
        model: From `vla_guard.openvla.load`.
        robots: The server's. The steps are in the action space of their guard.
        batch_size: The most requests in one forward pass.
        allow_other_model: Go on even if the guard was calibrated on another model.
    """

    def __init__(
        self, model: "OpenVLA", robots: Robots, batch_size: int | None, allow_other_model: bool
    ) -> None:
        self._model, self._robots, self._guard = model, robots, robots.guard
        self._allow_other_model = allow_other_model
        self._identities: dict[str, ModelIdentity] = {}
        if len(model.norm_stats) == 1:
            self._check_key(None)
        # On a CPU, a batch gains little and would make one robot's rounding depend on the others.
        batch_size = model.warm_up(batch_size or (GPU_BATCH if model.device.type == "cuda" else 1))
        self._batcher = Batcher(model, batch_size, features="features" in robots.guard.signals)

    def read(self, body: Body, request: Request, caller: Caller) -> ActionRequest:
        image, instruction = body.image(), body.instruction()
        key = self._check_key(body.text("unnorm_key"))

        async def ask_policy() -> PolicyAnswer:
            memory = self._robots.robot(caller.robot).memory
            if "drafter" not in memory:
                memory["drafter"] = self._model.new_drafter()
            prediction = await self._batcher.predict(image, instruction, key, memory["drafter"])
            space = self._guard.scored_space(len(prediction.action))
            step = step_from(prediction, self._model.get_action_stats(key), space)
            return PolicyAnswer(Chunk([step]), encode_array(prediction.action), self._identities[key])

        return ActionRequest(
            caller, instruction, body.signals(), lambda: image, ask_policy, request.is_disconnected
        )

    def encode(self, actions: Array, body: Body) -> Any:
        """With the grippers as the model returns them, 1 open and 0 closed, which the client expects."""
        space = self._guard.scored_space(actions.shape[1])
        statistics = self._model.get_action_stats(self._check_key(body.text("unnorm_key")))
        two_valued = [space.names[axis] for axis in two_valued_axes(statistics) if axis in space.gripper_axes]
        as_returned = space.replace(grippers=space.grippers | dict.fromkeys(two_valued, (1, 0)))
        return encode_array(as_returned.convert(actions, space)[0])

    def _check_key(self, unnorm_key: str | None) -> str:
        key = resolve_key(self._model.norm_stats, unnorm_key)
        if key not in self._identities:
            identity = identify(self._model, key)
            if not self._allow_other_model:
                self._guard.check_model(identity)
            if self._robots.attempts.folder:
                self._robots.attempts.folder.check_model(identity)
            self._identities[key] = identity
        return key
