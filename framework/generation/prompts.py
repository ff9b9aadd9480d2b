"""Prompts in the forms that users give, as the one padded array that the loop fills, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from framework.generation.loop import Progress


class Prompts:
    """`rows` holds the real tokens of each prompt."""

    def __init__(self, tokens: Any, mask: Any) -> None:
        if isinstance(tokens, str | bytes) or not (isinstance(tokens, Sequence) or np.ndim(tokens)):
            raise TypeError(f"generate takes a list or an array of token numbers, not {tokens!r}. Encode text first.")
        given = tokens if isinstance(tokens, Sequence) else np.asarray(tokens)
        self._is_single = not len(given) or not np.ndim(given[0])
        self._given = [_checked(row, index) for index, row in enumerate([given] if self._is_single else given)]
        self.rows = self._given if mask is None else self._unmasked(np.atleast_2d(mask))
        self.lengths = np.array([len(row) for row in self.rows], "int64")
        if not self.lengths.all():
            raise ValueError(f"generate: prompt {self.lengths.argmin()} is empty. Begin it with a start token.")

    def padded(self, width: int) -> np.ndarray:
        text = np.zeros((len(self.rows), width), "int64")
        for line, row in zip(text, self.rows, strict=True):
            line[: len(row)] = row
        return text

    def continued(self, progress: Progress, steps: int) -> Any:
        """Each prompt as it was given, and `steps` more tokens."""
        added, _ = self._added(progress, range(steps))
        rows = [np.concatenate(parts) for parts in zip(self._given, added, strict=True)]
        if self._is_single:
            return rows[0]
        return np.stack(rows) if len(set(map(len, rows))) == 1 else rows

    def scores(self, progress: Progress, steps: int) -> np.ndarray:
        """The log-probability of each of the `steps` new tokens."""
        _, scores = self._added(progress, range(steps))
        return scores[0] if self._is_single else scores

    def each_step(self, progress: Progress, steps: range) -> Iterator[tuple[Any, Any]]:
        """The new tokens of each of these steps and their scores: as two numbers, if there is a single prompt."""
        for tokens, scores in zip(*(part.T for part in self._added(progress, steps)), strict=True):
            yield (tokens.item(), scores.item()) if self._is_single else (tokens, scores)

    def _added(self, progress: Progress, steps: range) -> tuple[np.ndarray, np.ndarray]:
        """The tokens and the scores of these steps. A row that has ended repeats its end token, with a score of 0."""
        columns = self.lengths[:, None] + np.array(steps, "int64")
        last = progress.lengths[:, None] - 1
        tokens = np.take_along_axis(progress.tokens, np.minimum(columns, last), axis=1)
        return tokens, np.take_along_axis(progress.scores, columns, axis=1)

    def _unmasked(self, mask: np.ndarray) -> list[np.ndarray]:
        shapes = [row.shape for row in self._given]
        if shapes != [row.shape for row in mask]:
            raise ValueError(
                f"generate: the mask has the shape {mask.shape}, but the prompts' lengths are "
                f"{[shape[0] for shape in shapes]}. Prompts that are not padded need no mask."
            )
        return [row[real != 0] for row, real in zip(self._given, mask, strict=True)]


def _checked(row: Any, index: int) -> np.ndarray:
    array = np.asarray(row)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"generate: a prompt is a list of whole token numbers, but prompt {index} holds {array.dtype} "
            f"in the shape {array.shape}."
        )
    return array.astype("int64")
