"""Joins the requests that arrive while the model is busy into its next forward pass."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from vla_guard.core.actions import Array
from vla_guard.policies.tokens import Prediction

if TYPE_CHECKING:
    from vla_guard.openvla.model import OpenVLA


class _Waiting(NamedTuple):
    image: Array
    instruction: str
    unnorm_key: str
    drafter: Any
    answer: asyncio.Future[Prediction]


class Batcher:
    """A lone request never waits for company."""

    def __init__(self, model: "OpenVLA", batch_size: int, features: bool = False) -> None:
        self._model, self._batch_size, self._features = model, batch_size, features
        self._waiting: list[_Waiting] = []
        self._thread = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None

    async def predict(self, image: Array, instruction: str, unnorm_key: str, drafter: Any) -> Prediction:
        """One request's action. `drafter` is its robot's own, from `OpenVLA.new_drafter`."""
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(image, instruction, unnorm_key, drafter, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await asyncio.shield(answer)

    async def _drain(self) -> None:
        while self._waiting:
            key = self._waiting[0].unnorm_key
            batch = [request for request in self._waiting if request.unnorm_key == key][: self._batch_size]
            images, instructions, _, drafters, answers = zip(*batch)
            self._waiting = [request for request in self._waiting if request.answer not in answers]
            act = partial(self._model.act, features=self._features, drafters=drafters)
            try:
                predictions = await asyncio.wrap_future(self._thread.submit(act, images, instructions, key))
            except Exception as error:
                for answer in answers:
                    answer.set_exception(error)
            else:
                for answer, prediction in zip(answers, predictions):
                    answer.set_result(prediction)
