"""The two ways in which a model gives the next token's logits: from a cache, or by reading the whole text again."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import pytensor.tensor as T

from framework._support.notices import warn
from framework.costs import class_logits
from framework.engine import Tensor, placeholder_for, repeat, substitute
from framework.errors import SlowPathWarning
from framework.layers import (
    Cache,
    Call,
    CannotCacheError,
    Layer,
    PassResult,
    State,
    checked_state,
    describe,
    is_built_in,
    layers_in,
    layers_taken_as_causal,
    needs_build,
    reach,
    takes_cache,
    takes_mask,
    trace_method,
)
from framework.model import Sequential

# A prompt is read in pieces of this many tokens, so that prompts of all lengths share a program.
_PIECE = 32
# For each placeholder of a loop, its first value and its value after a step.
LoopState: TypeAlias = dict[Tensor, tuple[Tensor, Tensor]]


class Text(NamedTuple):
    """The tokens so far, padded at the end, and how many each row has."""

    tokens: Tensor
    lengths: Tensor

    def last(self) -> Tensor:
        return self.tokens[T.arange(self.tokens.shape[0]), self.lengths - 1]

    def is_real(self) -> Tensor:
        return T.arange(self.tokens.shape[1]) < self.lengths[:, None]


class Rereading:
    """Runs the model on the whole text at each step, which is right for any language model."""

    cache_parts: Sequence[Tensor] = ()

    def __init__(self, model: Layer, named: dict[str, Any], text: Text) -> None:
        mask = text.is_real().astype("int32")
        # Logits for each step say that no step reads a later one, so padding after the text can do no harm.
        with layers_taken_as_causal():
            logits = _logits(model, _pass(model, text.tokens, mask, named))
        if logits.ndim == 2:
            logits = _logits(model, _pass(model, text.tokens, mask, named))
        if logits.ndim == 2 and not takes_mask(model):
            raise TypeError(
                f"{describe(model)} gives logits for its last step alone, so it must be told where each row ends. "
                "Give its forward an argument named mask, or return logits for every step."
            )
        self.logits = logits if logits.ndim == 2 else logits[T.arange(logits.shape[0]), text.lengths - 1]

    def state(self, *_: Any) -> LoopState:
        return {}


class Caching:
    """Runs the model on the newest token alone. One graph of it serves for the prompt's pieces too."""

    def __init__(self, model: Layer, named: dict[str, Any], width: Tensor) -> None:
        self._piece, self._mask = T.lmatrix("tokens"), T.imatrix("mask")
        self._cache = _LoopCache(width + _PIECE, self._mask)
        with layers_taken_as_causal():  # the whole pass is checked below
            result = _pass(model, self._piece, self._mask, named | {"cache": self._cache})
        self._cache.require_writes()
        # Outside the layers that use the cache, whatever looked at other steps would see each token as the only one.
        found = reach([self._piece, self._mask], result.output, result.every_call(), is_excused=self._cache.is_used_in)
        if found.earlier_steps:
            raise CannotCacheError(f"{describe(model)} reads other steps, or a step's place, outside of the cache.")
        logits = _logits(model, result)
        self.logits = logits if logits.ndim == 2 else logits[:, -1]
        self.cache_parts = list(self._cache.written)

    def state(
        self, text: Text, is_open: Tensor, cache: dict[Tensor, Tensor], token: Tensor, goes_on: Tensor
    ) -> LoopState:
        """What the loop carries for the model: the cache, and the piece to read next.

        The loop starts from `text`, `is_open` and `cache`, which holds all of the text but its last token. A step draws
        `token`, after which the rows of `goes_on` are open.
        """
        state = {part: (cache[part], new) for part, new in self._cache.written.items()}
        state[self._piece] = text.last()[:, None], token[:, None]
        state[self._mask] = is_open[:, None], goes_on[:, None]
        return state

    def cache_after(self, prompts: Text) -> list[Tensor]:
        """The cache once it holds all of each prompt but the last token. The model's last layers are not computed."""

        def piece_from(start: Tensor) -> tuple[Tensor, Tensor]:
            columns = start + T.arange(_PIECE)
            tokens = prompts.tokens[:, T.minimum(columns, prompts.tokens.shape[1] - 1)]
            return tokens, (columns < prompts.lengths[:, None] - 1).astype("int32")

        start, zero = T.lscalar(), T.constant(0, dtype="int64")
        first = dict(zip([self._piece, self._mask], piece_from(zero), strict=True))
        state = dict(zip(first, zip(first.values(), piece_from(start + _PIECE), strict=True), strict=True))
        for part, initial in self._cache.initial.items():
            (first[part],) = substitute([initial], first)
            state[part] = first[part], self._cache.written[part]
        final = repeat(start < prompts.lengths.max() - 1, {start: (zero, start + _PIECE), **state})
        return [final[part] for part in self.cache_parts]


def build_without_mask(model: Layer, named: dict[str, Any]) -> None:
    """If the first pass were one with the loop's mask, `predict` would ask for a mask ever after."""
    mask = inspect.signature(model.forward).parameters.get("mask")
    if mask is not None and mask.default is not mask.empty and any(map(needs_build, layers_in(model).values())):
        trace_method(model, "forward", (T.lmatrix("tokens"),), named, training=False, learning=False)


def cached_reader(model: Layer, named: dict[str, Any], width: Tensor) -> Caching | None:
    """None if the model takes no cache, or would give other logits with one."""
    if not takes_cache(model):
        return None
    try:
        return Caching(model, named, width)
    except CannotCacheError as error:
        if type(model).forward is not Sequential.forward:  # which takes a cache whatever its layers are
            remedy = "Pass cache= on to each layer that takes it, or generate with cache=False."
            warn(f"{error} So each step reads the whole text again. {remedy}", SlowPathWarning)
        return None


class _LoopCache(Cache):
    """Hands out the placeholders of a loop's state, and notes the first and the next value of each."""

    def __init__(self, length: Tensor, mask: Tensor) -> None:
        super().__init__(length, mask)
        self.initial: dict[Tensor, Tensor] = {}
        self.written: dict[Tensor, Tensor] = {}
        self._unwritten: dict[int, tuple[Layer, State]] = {}
        self._users: list[Layer] = []

    def read(self, layer: Layer, initial: Sequence[Tensor]) -> State:
        if id(layer) in self._unwritten:
            raise ValueError(f"{describe(layer)} reads the cache twice with no write between. Read all parts at once.")
        starts = [T.as_tensor(part) for part in initial]
        state = tuple(map(placeholder_for, starts))
        self.initial.update(zip(state, starts, strict=True))
        self._unwritten[id(layer)] = layer, state
        self._users.append(layer)
        return state

    def write(self, layer: Layer, state: Sequence[Tensor]) -> None:
        if id(layer) not in self._unwritten:
            raise ValueError(f"{describe(layer)} writes to the cache without reading it. Call cache.read first.")
        _, parts = self._unwritten.pop(id(layer))
        self.written.update(zip(parts, checked_state(layer, state, parts, "what it writes to the cache"), strict=True))

    def require_writes(self) -> None:
        for layer, _ in self._unwritten.values():
            raise ValueError(f"{describe(layer)} reads the cache and never writes to it. Call cache.write too.")

    def is_used_in(self, call: Call) -> bool:
        return any(call.layer is user for user in self._users)


def _pass(model: Layer, tokens: Tensor, mask: Tensor, named: dict[str, Any]) -> PassResult:
    given = named | {"mask": mask} if takes_mask(model) else named
    # A published model needs no size but the last. Finding the others would trace all of it, twice.
    is_open_ended = any(needs_build(layer) or not is_built_in(type(layer)) for layer in layers_in(model).values())
    probes = is_open_ended or isinstance(model, Sequential)
    result = trace_method(model, "forward", (tokens,), given, training=False, learning=False, probes_all_sizes=probes)
    if result.updates:
        changed = ", ".join(str(variable) for variable, _ in result.updates)
        raise ValueError(
            f"{describe(model)} changes {changed} in testing mode, which generate cannot carry from token to token. "
            "Keep such state in the cache, and draw noise only if self.training."
        )
    return result


def _logits(model: Layer, result: PassResult) -> Tensor:
    output = result.output
    if not (isinstance(output, Tensor) and output.ndim in (2, 3) and output.dtype.startswith("float")):
        raise TypeError(
            f"To generate, {describe(model)} must return logits as (batch, time, vocabulary) or (batch, vocabulary), "
            f"not {getattr(output, 'type', type(output).__name__)}."
        )
    return class_logits(output, "generate")
