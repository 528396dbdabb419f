"""Compares a fast mode of decoding with transformers' own forward pass, before it serves an action.

In half precision, rounding can change the logits by more than a misplaced token or a wrong image does.
So the logits are only one of three tests, which every row must pass:

1. The first layer's keys must match. They have hardly been rounded, and show which image went in and at
   which position each token stands.
2. Other ids in the padding must not change a single bit of the result.
3. The logits and the output head's input must match, to within rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from vla_guard.openvla.decoding import Batch, DeviceActions, make_batch
from vla_guard.openvla.drafts import Drafter
from vla_guard.openvla.network import Network
from vla_guard.openvla.plain import teacher_force
from vla_guard.policies.tokens import ActionTokens

# Decodes a batch by one fast mode. Only a speculative one reads the drafter.
Runner = Callable[[Batch, Drafter], DeviceActions]

START_TOKEN = 1
SHORTEST_PROMPT = 4
# A trial image is this many coloured tiles across. To a vision tower, all white noise looks alike.
TILES = 7


class RelativeErrors(NamedTuple):
    """How far a fast mode is from the plain path, as shares of the plain path's values.

    `image` and `positions` compare the first layer's keys for the image's patches and for the text.
    """

    image: float
    positions: float
    logits: float
    features: float


FULL_PRECISION_LIMITS = RelativeErrors(1e-3, 1e-3, 1e-3, 1e-3)
# A position that is off by one scores about 0.25, and rounding under 0.01.
HALF_PRECISION_LIMITS = RelativeErrors(image=0.15, positions=0.05, logits=0.25, features=0.25)


class Disagreement(ArithmeticError):
    """A fast mode does not compute what the plain path does."""


class SelfCheck:
    """Trial inputs of one shape, and the tests that a runner must pass on them."""

    def __init__(self, network: Network, tokens: ActionTokens, rows: int, width: int, seed: int = 0) -> None:
        self._network = network
        self._tokens = tokens
        self._rows, self._width = rows, width
        self._generator = torch.Generator().manual_seed(seed)

    def run(self, runner: Runner, *, speculative: bool) -> RelativeErrors:
        """Run the three tests. Return the largest errors of any row, or raise `Disagreement`."""
        drafter = Drafter(self._tokens)
        # A graph is captured on other inputs than it is judged on, so one that ignores its inputs fails.
        drafter.learn(self._ids(runner(self._trial_batch(), drafter)))
        batch = self._trial_batch()
        decoding = runner(batch, drafter)
        errors = self._compare(batch, decoding)
        if not torch.equal(runner(self._with_other_padding(batch), drafter).packed, decoding.packed):
            raise Disagreement("its result depends on the padding")
        if speculative:
            # So far the guesses were another action's. Now they are right.
            drafter.learn(self._ids(decoding))
            errors += self._compare(batch, runner(batch, drafter))
        return RelativeErrors(*map(max, zip(*errors)))

    def _ids(self, decoding: DeviceActions) -> list[int]:
        return decoding.packed[0, :, self._tokens.bins].long().tolist()

    def _compare(self, batch: Batch, decoding: DeviceActions) -> list[RelativeErrors]:
        half_precision = batch.pixel_values.element_size() == 2
        limits = HALF_PRECISION_LIMITS if half_precision else FULL_PRECISION_LIMITS
        rows = [self._measure(batch, decoding, row) for row in range(self._rows)]
        for row, errors in enumerate(rows):
            for name, error, limit in zip(RelativeErrors._fields, errors, limits):
                # Written so that a NaN fails.
                if not error <= limit:
                    raise Disagreement(f"row {row} is {error:.1%} off the plain path in its {name}")
        return rows

    def _measure(self, batch: Batch, decoding: DeviceActions, row: int) -> RelativeErrors:
        bins = self._tokens.bins
        length = int(batch.lengths[row])
        fast = decoding.packed[row]
        # The plain path is fed the same tokens, or a near tie would send the two apart.
        fed_back = fast[:-1, bins].long()
        plain, plain_keys = teacher_force(
            self._network, batch.input_ids[row, :length], fed_back, batch.pixel_values[row], self._tokens
        )
        patches = len(plain_keys) - length - len(fed_back)
        padded_keys = decoding.keys[row]
        keys = torch.cat([padded_keys[: patches + length], padded_keys[patches + self._width :]])
        image, text = slice(1, 1 + patches), slice(1 + patches, None)
        logits, features = slice(bins), slice(bins + 1, None)
        return RelativeErrors(
            # The median, since rounding can throw a few of a vision tower's patches far off.
            image=float(_key_errors(keys[image], plain_keys[image]).median()),
            positions=float(_key_errors(keys[text], plain_keys[text]).max()),
            logits=_output_error(fast[:, logits], plain[:, logits]),
            features=_output_error(fast[:, features], plain[:, features]),
        )

    def _trial_batch(self) -> Batch:
        """Prompts of several lengths, each with some padding, and a different image for each."""
        rows, generator = self._rows, self._generator
        lengths = torch.randint(SHORTEST_PROMPT, self._width, (rows,), generator=generator).tolist()
        words = self._random_ids((rows, self._width)).tolist()
        prompts = [[START_TOKEN, *row[: length - 1]] for row, length in zip(words, lengths)]
        tiles = torch.rand(rows, 6, TILES, TILES, generator=generator) * 2 - 1
        images = interpolate(tiles, size=self._network.image_size)
        return make_batch(prompts, images.to(self._network.device, self._network.dtype), rows, self._width)

    def _with_other_padding(self, batch: Batch) -> Batch:
        device = batch.input_ids.device
        real = torch.arange(self._width, device=device) < batch.lengths[:, None]
        others = self._random_ids(batch.input_ids.shape).to(device)
        return batch._replace(input_ids=torch.where(real, batch.input_ids, others))

    def _random_ids(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(START_TOKEN + 1, self._tokens.start, shape, generator=self._generator)


def _key_errors(keys: Tensor, expected: Tensor) -> Tensor:
    """Each token's relative error. Channels count alike, so that a few large ones cannot hide the rest."""
    keys, expected = keys.float(), expected.float()
    scale = expected.square().mean(dim=0).sqrt()
    return ((keys - expected) / scale).norm(dim=1) / (expected / scale).norm(dim=1)


def _output_error(values: Tensor, expected: Tensor) -> float:
    """The root mean square error, each axis's measured against that axis's own spread."""
    relative = (values - expected) / expected.std(dim=1, keepdim=True)
    return float(relative.square().mean().sqrt())
