"""Greedy decoding of one row in fewer forward passes, by verifying guessed tokens.

For one row, a pass spends its time reading the weights, so it costs about the same for dozens of tokens as
for one. Each pass therefore takes a whole tree of guesses, in which a node sees the prompt and its own
ancestors. The model's choice after a node is then what it would choose after that node's path alone. We
follow its choices down the tree for as long as they were guessed, and so gain at least one token a pass.

Every draft starts with the tokens that are already known, and overwrites the same slots of the cache.
So both kinds of pass have fixed shapes, and each is one CUDA graph.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from vla_guard.openvla.decoding import Batch, CachedLlama, DeviceActions, choose_greedily, run_layer
from vla_guard.openvla.drafts import PROMPT, Draft, Drafter
from vla_guard.openvla.graphs import Capture, uncaptured
from vla_guard.openvla.network import Network
from vla_guard.policies.tokens import ActionTokens


def first_pass(
    network: Network,
    tokens: ActionTokens,
    layer_fn: Callable[..., Tensor],
    input_ids: Tensor,
    lengths: Tensor,
    pixel_values: Tensor,
    guesses: Tensor,
    ancestry: Tensor,
) -> tuple[CachedLlama, Tensor]:
    """The prefill, with a draft after the prompt.

    Args:
        guesses: The draft's token ids, shape (1, nodes).
        ancestry: See `Draft.ancestry`.

    Returns:
        The filled cache, and what follows the prompt and each node, packed: (1 + nodes, ...).
    """
    embeds = network.embed(input_ids, pixel_values)
    batch = Batch(input_ids, lengths, pixel_values)
    llama = CachedLlama.for_prompt(network, layer_fn, batch, embeds, room=len(ancestry))
    guessed, positions, visible = _embed_draft(llama, guesses, ancestry)
    prompt_positions = llama.slots[None, : llama.prompt_slots]
    causal = llama.slots <= prompt_positions[..., None]
    hidden = llama.run(
        torch.cat([embeds, guessed], dim=1),
        torch.cat([prompt_positions, positions], dim=1),
        first_slot=0,
        visible=torch.cat([causal, visible], dim=1),
    )
    states = torch.cat([llama.end_of_prompt(hidden), hidden[:, llama.prompt_slots :]], dim=1)
    _, packed = choose_greedily(network, states, tokens)
    return llama, packed[0]


def later_pass(tokens: ActionTokens, guesses: Tensor, ancestry: Tensor, *, llama: CachedLlama) -> Tensor:
    """What follows each node of another draft for the same prompt, packed: (nodes, ...)."""
    guessed, positions, visible = _embed_draft(llama, guesses, ancestry)
    hidden = llama.run(guessed, positions, llama.prompt_slots, visible)
    _, packed = choose_greedily(llama.network, hidden, tokens)
    return packed[0]


def _embed_draft(llama: CachedLlama, guesses: Tensor, ancestry: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes' embeddings, their positions, and the slots that they see."""
    embeds = llama.network.language_model.get_input_embeddings()(guesses)
    depths = ancestry.sum(dim=1) - 1
    unused_slots = len(llama.slots) - llama.prompt_slots - len(ancestry)
    on_path = pad(ancestry, (llama.prompt_slots, unused_slots))
    return embeds, llama.lengths + depths, llama.in_prompt()[:, None] | on_path


class SpeculativeDecoder:
    """Gives the result of `decode` for one row, usually in fewer forward passes.

    Attributes:
        passes: How many forward passes the latest action took, the prefill included.
    """

    def __init__(
        self,
        network: Network,
        dof: int,
        tokens: ActionTokens,
        draft_size: int,
        layer_fn: Callable[..., Tensor] = run_layer,
        capture: Capture = uncaptured,
    ) -> None:
        self.passes = 0
        self._dof = dof
        self._id_column = tokens.bins
        # The known tokens must always fit.
        self._size = max(draft_size, dof - 1)
        self._first_pass = capture(partial(first_pass, network, tokens, layer_fn))
        self._later_pass = capture(partial(later_pass, tokens))

    def __call__(self, batch: Batch, drafter: Drafter) -> DeviceActions:
        device = batch.input_ids.device
        ids: list[int] = []
        action: list[Tensor] = []
        draft = drafter.draft(ids, self._dof, self._size)
        llama, packed = self._first_pass(*batch, *self._as_tensors(draft, device))
        self.passes = 1
        # Row 0 of `packed` follows the prompt in the first pass, and node 0 in later ones.
        first_node = PROMPT
        while True:
            # A graph's next replay overwrites its result.
            packed = packed.clone()
            choices = packed[:, self._id_column].tolist()
            path = list(range(len(ids)))
            node: int | None = path[-1] if path else PROMPT
            while node is not None:
                ids.append(int(choices[node - first_node]))
                action.append(packed[node - first_node])
                if len(ids) == self._dof:
                    return DeviceActions(torch.stack(action)[None], _keys_along(llama, path))
                node = draft.child(node, ids[-1])
                if node is not None:
                    path.append(node)
            draft = drafter.draft(ids, self._dof, self._size)
            packed = self._later_pass(*self._as_tensors(draft, device), llama=llama)
            self.passes += 1
            first_node = 0

    def _as_tensors(self, draft: Draft, device: torch.device) -> tuple[Tensor, Tensor]:
        """The draft's ids and ancestry. Spare nodes fill it up, which no other node sees."""
        spare = [0] * (self._size - len(draft.tokens))
        guesses = torch.tensor([draft.tokens + spare], device=device)
        return guesses, torch.from_numpy(draft.ancestry(self._size)).to(device)


def _keys_along(llama: CachedLlama, path: list[int]) -> Tensor:
    """`DeviceActions.keys`, from the prompt's slots and those of the accepted nodes."""
    keys = llama.first_keys()
    prompt, nodes = keys[:, : llama.prompt_slots], keys[:, llama.prompt_slots :]
    return torch.cat([prompt, nodes[:, path]], dim=1)
