"""What models of text share: taking strings, embedding them, and a head on their tokens' states."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import count
from framework._support.texts import Text, as_texts
from framework.datasets import Dataset
from framework.layers import Dense, Dropout, Embedding
from framework.pretrained.embeddings import EmbeddingConfig
from framework.pretrained.pooling import Pooling, TextPool
from framework.pretrained.published import Published
from framework.pretrained.tokenizer import Row, Tokenizer, Truncate
from framework.typing import Tensor

_TEXTS_IN_A_BATCH = 32  # More would be no faster, and their lengths less alike.
_SHORTEST = 16  # tokens that a batch is padded to
_ANY_TEXT = ["."]  # whose output gives the shape and the dtype of an empty one


class TextModel(Published):
    """A subclass has the table `tokens` and a `context_length`, and writes `features` and `forward`.

    The head reads each token's state or, with a `pool`, one vector for the text, which may pass through a `pooler`.
    """

    tokens: Embedding
    context_length: int
    pool: TextPool | None = None
    pooler: Dense | None = None
    head_dropout: Dropout | None = None

    tokenizer: Tokenizer | None = None
    """What `load` found among the model's files."""

    truncate: Truncate = False
    """What happens to a text that is too long, where a call does not say: see `tokenize`."""

    embedding_config: dict[str, Any] | None = None
    """What the model's sentence-transformers files say. `encode` follows it."""

    _usual_pooling: Pooling = "mean"

    @property
    def _features(self) -> int:  # type: ignore[override]
        return self.tokens.size

    @property
    def _has_segments(self) -> bool:
        return False

    def features(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """The last hidden states, as (batch, time, width).

        Args:
            x: (batch, time) tokens.
            mask: (batch, time), with 0 for padding.
        """
        raise NotImplementedError

    def embed(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """What `encode` gives, as an expression of tokens: for training embeddings, or exporting them.

        Args:
            x: (batch, time) tokens.
            mask: (batch, time), with 0 for padding.
        """
        config = EmbeddingConfig.checked(self.embedding_config or {})
        return config.embedding(self.features(x, mask), mask, self._usual_pooling)

    def _output(self, states: Tensor, mask: Tensor | None, tokens: Tensor) -> Tensor:
        if self.pool is not None:
            states = self.pool(states, mask, tokens)
        for layer in (self.pooler, self.head_dropout):
            states = states if layer is None else layer(states)
        return self._logits(states)

    def _within_context(self, x: Tensor, lengths: Tensor, why: str = "") -> Tensor:
        problem = (
            f"{type(self).__name__} has a context of {self.context_length} tokens{why}, and a text is longer than "
            "that. Shorten it, or cut it into windows."
        )
        return CheckAndRaise(ValueError, problem)(x, T.all(lengths <= self.context_length))

    def new_head(self, classes: int | Sequence[str], *, per_token: bool = False) -> Self:
        """Put an untrained, unfrozen dense layer in the place of `head`.

        It reads what the old one did, if that classified texts. Otherwise it reads the mean of an encoder's states,
        or a decoder's last.

        Args:
            classes: The number of logits, or the classes' names. With 0 the model gives its hidden states.
            per_token: Whether to classify each token, and not the whole text.
        """
        super().new_head(classes)
        if per_token or self.head is None:
            self.pool = self.pooler = None
        elif self.pool is None:
            self.pool = TextPool(self._usual_pooling)
        if self.head is None:
            self.head_dropout = None
        return self

    # Strings

    def tokenize(self, texts: Sequence[Text], *, truncate: Truncate = None) -> dict[str, np.ndarray]:
        """The arguments of `forward` for some texts: "x" and "mask", padded at the end, and for pairs "segments".

        Args:
            texts: A list of strings, or of pairs of them.
            truncate: Whether a text that is longer than the context loses its "start" or its "end". True stands for
                the tokenizer's usual side. By default `self.truncate` says, and that makes it an error.
        """
        rows = self._rows(_required(texts, "tokenize"), self.context_length, truncate)
        return self._padded(rows, max(len(row.tokens) for row in rows))

    def encode(
        self, texts: str | Sequence[str], *, prompt: str | None = None, truncate: Truncate = None, batch_size: int = 32
    ) -> np.ndarray:
        """An embedding of each text, pooled and normalised as the model's sentence-transformers files say.

        Without such files it is the mean of an encoder's states, or a decoder's last.

        Args:
            texts: A list of strings, which gives (texts, width), or one string, which gives a vector.
            prompt: The name of one of the model's prompts, such as "query", to put before each text.
            truncate: As for `tokenize`. The limit is the files' `max_seq_length`, if they have one.
            batch_size: How many texts to compute at once.
        """
        if isinstance(texts, str):
            return self.encode([texts], prompt=prompt, truncate=truncate)[0]
        if _is_empty(texts):
            return self.encode(_ANY_TEXT)[:0]
        config = EmbeddingConfig.checked(self.embedding_config or {})
        given = _required(texts, "encode")
        if not isinstance(given[0], str):
            raise TypeError("encode takes strings, not pairs. To score pairs, use predict with a cross-encoder.")
        start = config.prompt(prompt)
        whole = [f"{start}{text}".lower() if config.do_lower_case else f"{start}{text}" for text in given]
        rows = self._rows(whole, min(config.max_seq_length or self.context_length, self.context_length), truncate)
        return self._in_batches(super().predict, rows, batch_size=batch_size, method="embed")

    def predict(self, *inputs: Any, truncate: Truncate = None, **options: Any) -> Any:
        """The model's output for texts, or as `Model.predict` gives it for tokens.

        Args:
            *inputs: A list of strings or of pairs, or a Dataset of them. If the model has an output for each token
                and the texts' lengths differ, the result is a list of arrays.
            truncate: As for `tokenize`.
            **options: As for `Model.predict`.
        """
        return self._on_any(super().predict, inputs, truncate, options)

    def predict_proba(self, *inputs: Any, truncate: Truncate = None, **options: Any) -> Any:
        """Each class's probability, for each text or for each of its tokens.

        Args:
            *inputs: As for `predict`.
            truncate: As for `tokenize`.
            **options: As for `Model.predict_proba`.
        """
        return self._on_any(super().predict_proba, inputs, truncate, options)

    def predict_labels(self, *inputs: Any, truncate: Truncate = None, **options: Any) -> Any:
        """The likeliest class, for each text or for each of its tokens.

        Args:
            *inputs: As for `predict`.
            truncate: As for `tokenize`.
            **options: As for `Model.predict_labels`.
        """
        return self._on_any(super().predict_labels, inputs, truncate, options, text_axes=1)

    def _on_any(
        self,
        predict: Callable[..., Any],
        inputs: tuple[Any, ...],
        truncate: Truncate,
        options: dict[str, Any],
        text_axes: int = 2,
    ) -> Any:
        """`text_axes` is the number of axes of an output that has none for the tokens."""
        first = inputs[0] if inputs else None
        if isinstance(first, str):
            raise TypeError(f"{predict.__name__} takes a list of texts. For one, write {predict.__name__}([text]).")
        if isinstance(first, tuple) and len(first) == 2 and all(isinstance(text, str) for text in first):
            raise TypeError(
                f"{first!r:.80} may be one pair or two texts. For a pair, write {predict.__name__}([pair]), and for "
                "two texts pass a list."
            )
        if _is_empty(first) and self.tokenizer is not None:
            return self._on_any(predict, (_ANY_TEXT,), truncate, options, text_axes)[:0]
        texts = as_texts(first["x"] if isinstance(first, Dataset) and first.has_text else first)
        if texts is None:
            if truncate:
                raise TypeError("truncate acts on strings. Cut an array of tokens by slicing it.")
            return predict(*inputs, **options)
        if len(inputs) > 1 or options.keys() & {"mask", "segments"}:
            raise TypeError("Texts need no other input. For pairs, pass one list, as in list(zip(firsts, seconds)).")
        rows = self._rows(texts, self.context_length, truncate)
        return self._in_batches(predict, rows, text_axes, **options)

    def _tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError(
                f"This {type(self).__name__} has no tokenizer, so it takes only tokens. `load` finds one in "
                "tokenizer.json, in vocab.txt, or in vocab.json and merges.txt, beside config.json."
            )
        return self.tokenizer

    def _rows(self, texts: Sequence[Text], most: int, truncate: Truncate, *, special: bool = True) -> list[Row]:
        return self._tokenizer().rows(texts, most, self.truncate if truncate is None else truncate, special=special)

    def _padded(self, rows: Sequence[Row], length: int) -> dict[str, np.ndarray]:
        mask = np.arange(length) < np.array([len(row.tokens) for row in rows])[:, None]
        fields = {"x": np.zeros(mask.shape, "int32"), "mask": mask.astype("int8")}
        fields["x"][mask] = np.concatenate([row.tokens for row in rows])
        if self._has_segments and any(row.segments.any() for row in rows):
            fields["segments"] = np.zeros(mask.shape, "int8")
            fields["segments"][mask] = np.concatenate([row.segments for row in rows])
        return fields

    def _in_batches(
        self,
        predict: Callable[..., Any],
        rows: list[Row],
        text_axes: int = 2,
        batch_size: int = _TEXTS_IN_A_BATCH,
        **options: Any,
    ) -> Any:
        """Texts of like length go together, in batches of few shapes, since each shape is compiled."""
        size = min(count(batch_size, "batch_size"), len(rows))
        longest_first = sorted(range(len(rows)), key=lambda number: -len(rows[number].tokens))
        outputs: list[Any] = [None] * len(rows)
        for start in range(0, len(rows), size):
            numbers = longest_first[start : start + size]
            batch = [rows[number] for number in numbers]
            batch += batch[-1:] * (size - len(batch))
            length = min(_rounded_up(len(batch[0].tokens)), self.context_length)
            output = predict(self._padded(batch, length), batch_size=batch_size, **options)
            if not isinstance(output, np.ndarray):
                raise TypeError("For a model with several outputs, write predict(model.tokenize(texts)).")
            for number, row, own in zip(numbers, batch, output, strict=False):
                outputs[number] = own[: len(row.tokens)] if output.ndim > text_axes else own
        return np.stack(outputs) if len({np.shape(output) for output in outputs}) == 1 else outputs


def _is_empty(texts: Any) -> bool:
    return len(texts) == 0 if isinstance(texts, list | tuple) else getattr(texts, "shape", None) == (0,)


def _required(texts: Any, method: str) -> list[Text]:
    found = as_texts(texts)
    if found is None:
        raise TypeError(f"{method} takes a list of strings, not {texts!r:.200}.")
    return found


def _rounded_up(length: int) -> int:
    """To 16, 24, 32, 48, 64 and so on."""
    power = max(_SHORTEST, 1 << (length - 1).bit_length())
    between = power * 3 // 4
    return between if max(length, _SHORTEST) <= between else power
