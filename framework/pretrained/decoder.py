"""What language models share: continuing tokens, text and conversations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from framework import generate
from framework._support.arguments import count
from framework._support.texts import as_texts
from framework.layers import Cache
from framework.pretrained.pooling import Pooling
from framework.pretrained.sampling import generation_options
from framework.pretrained.text import TextModel
from framework.pretrained.tokenizer import Tokenizer, Truncate
from framework.typing import Tensor


class Decoder(TextModel):
    """A model of text in which no token reads a later one. A subclass writes `features`, which takes a `cache`."""

    generation_config: dict[str, Any] | None = None
    """What the model's generation_config.json says. It gives `generate` and `chat` their defaults."""

    writes = True
    """Whether `head` gives the next token's logits, and is no classifier."""

    _usual_pooling: Pooling = "lasttoken"

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """The logits of the token after each step, as (batch, time, vocabulary), or those of a head for a task.

        Args:
            x: (batch, time) tokens.
            mask: (batch, time), with 0 for padding, which may lie on either side.
            cache: Holds the earlier pieces of the text.
        """
        return self._output(self.features(x, mask, cache=cache), mask, x)  # type: ignore[call-arg]

    def new_head(self, classes: int | Sequence[str], *, per_token: bool = False) -> Self:
        """Make the model a classifier, which reads the state of a text's last token. It then no longer writes.

        Args:
            classes: The number of logits, or the classes' names. With 0 the model gives its hidden states.
            per_token: Whether to classify each token, and not the whole text.
        """
        super().new_head(classes, per_token=per_token)
        self.writes = False
        return self

    def generate(
        self,
        tokens: Any,
        steps: int,
        temperature: float | None = None,
        top_k: int | None = None,
        *,
        truncate: Truncate = None,
        **options: Any,
    ) -> Any:
        """Each prompt and its continuation: text for text, and tokens for tokens.

        What is not given follows `generation_config`. If that does not say, text takes the likeliest tokens unless
        `top_k`, `top_p` or `seed` is given, and tokens are drawn at a temperature of 1.

        Args:
            tokens: A string or a list of them; or tokens, as for `framework.generate`.
            steps: The most tokens to add to each.
            temperature: The logits are divided by it. 0 takes the likeliest token.
            top_k: Draw only among this many of the likeliest tokens.
            truncate: Whether a text loses its "start" or its "end", if it leaves no room for the steps.
            **options: As for `framework.generate`. `end` is by default the model's end tokens, and `[]` is none.
                With `stream=True`, one string gives an iterator of the new text, piece by piece. With `scores=True`,
                the new tokens' log-probabilities come too.
        """
        options |= {"temperature": temperature, "top_k": top_k}
        texts = [tokens] if isinstance(tokens, str) else as_texts(tokens)
        if texts is None:
            return generate(self, tokens, steps, **self._options(options, is_text=False))
        if not isinstance(texts[0], str):
            raise TypeError("generate takes strings, not pairs.")
        if options.get("stream") and not isinstance(tokens, str):
            raise TypeError("generate streams the text of one prompt. Give it a string, and not a list.")
        prompts = [row.tokens.tolist() for row in self._rows(texts, self._room_before(steps), truncate)]
        readers = [_Reader(self._tokenizer(), prompt) for prompt in prompts]
        return self._written(prompts, steps, options, readers, texts, is_single=isinstance(tokens, str))

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        steps: int,
        *,
        variables: Mapping[str, Any] | None = None,
        truncate: Truncate = None,
        **options: Any,
    ) -> Any:
        """The assistant's reply, as a string, to a conversation that the model's own template lays out.

        Args:
            messages: Dicts with a "role" and a "content". A string stands for one message from the user.
            steps: The most tokens that the reply may have.
            variables: For the template, such as `{"enable_thinking": False}`.
            truncate: Whether a conversation that leaves no room for the steps loses its start.
            **options: As for `generate`, with `stream` and `scores`.
        """
        text = self._tokenizer().chat_prompt(messages, **(variables or {}))
        is_cut = self.truncate if truncate is None else truncate
        [row] = self._rows([text], self._room_before(steps), "start" if is_cut else False, special=False)
        return self._written([row.tokens.tolist()], steps, options, [_Reader(self._tokenizer(), [])], [""], True)

    def _room_before(self, steps: int) -> int:
        if count(steps, "steps", least=0) >= self.context_length:
            raise ValueError(f"{steps} steps leave no room for a prompt in a context of {self.context_length} tokens.")
        return self.context_length - steps

    def _options(self, given: Mapping[str, Any], *, is_text: bool) -> dict[str, Any]:
        if not self.writes:
            raise TypeError(f"This {type(self).__name__} has no head that gives the next token, so it cannot write.")
        return generation_options(self.generation_config or {}, given, self.tokens.vocabulary, is_text=is_text)

    def _written(
        self,
        prompts: list[list[int]],
        steps: int,
        given: Mapping[str, Any],
        readers: list["_Reader"],
        starts: Sequence[Any],
        is_single: bool,
    ) -> Any:
        """Each of `starts`, and the text that its reader makes of the tokens that follow its prompt."""
        options = self._options(given, is_text=True)
        ends = set(np.ravel(options["end"]).tolist())
        has_scores = options.get("scores", False)
        if options.get("stream"):
            return _pieces(generate(self, prompts[0], steps, **options), readers[0], ends, has_scores)
        result = generate(self, prompts, steps, **options)
        rows, scores = result if has_scores else (result, None)
        texts, lengths = [], []
        for row, prompt, reader, start in zip(rows, prompts, readers, starts, strict=True):
            new = row[len(prompt) :].tolist()
            length = next((place for place, token in enumerate(new) if token in ends), len(new))
            texts.append(start + reader.read(new[:length], is_last=True))
            lengths.append(length + 1)  # the end token has a score too
        if scores is None:
            return texts[0] if is_single else texts
        scores = [own[:length] for own, length in zip(scores, lengths, strict=True)]
        return (texts[0], scores[0]) if is_single else (texts, scores)


class _Reader:
    """Turns new tokens into text. A token's text may depend on those before it, as a word's first space does."""

    def __init__(self, tokenizer: Tokenizer, earlier: list[int]) -> None:
        self._tokenizer = tokenizer
        self._tokens = list(earlier)
        self._text = tokenizer.decode(earlier)

    def read(self, tokens: list[int], *, is_last: bool = False) -> str:
        """The text that these tokens add. A character that lacks some of its bytes waits for them."""
        self._tokens += tokens
        text = self._tokenizer.decode(self._tokens)
        if not is_last and text.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        known, self._text = self._text, text
        while not text.startswith(known):  # as where the prompt ended in part of a character
            known = known[:-1]
        return text.removeprefix(known)


def _pieces(steps: Iterator[Any], reader: _Reader, ends: set[int], has_scores: bool) -> Iterator[Any]:
    """The text that each step adds, or with scores a pair for each step, whose text may be empty."""
    for step in steps:
        token, score = step if has_scores else (step, None)
        piece = reader.read([] if token in ends else [token], is_last=token in ends)
        if piece or has_scores:
            yield (piece, score) if has_scores else piece
    if rest := reader.read([], is_last=True):
        yield (rest, 0.0) if has_scores else rest
