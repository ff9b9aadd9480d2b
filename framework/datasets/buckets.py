"""`by_length`: batches of sequences of like length, with little padding."""

from collections.abc import Generator, Sequence

import numpy as np

from framework._support.arguments import count
from framework.datasets.batching import Batching
from framework.datasets.dataset import Dataset, batched_by, require_plain
from framework.datasets.sources.source import Field
from framework.datasets.stores import Epoch, MemoryStore, Store, Window

_MOST_CANDIDATES = 512  # for the ends of buckets, since choosing among them takes quadratic time


def by_length(data: Dataset, buckets: int = 4, *, fields: Sequence[str] | None = None) -> Dataset:
    """Batch sequences of like length together, and cut each batch's padding down to its bucket's length.

    Args:
        data: A dataset with a field "mask" of (rows, steps), padded at the end.
        buckets: The most lengths to use. They are chosen to leave the least padding. Each is compiled once.
        fields: The fields whose second axis is the steps. For data from `Dataset.from_sequences` they are known.

    >>> data = by_length(Dataset.from_sequences([[1], [2, 3, 4], [5], [6, 7, 8]]))
    >>> [window.data["x"].tolist() for window in data.windows(2, seed=None)]
    [[[1], [5]], [[2, 3, 4], [6, 7, 8]]]
    """
    require_plain(data, "by_length: data")
    if "mask" not in data or len(data.fields["mask"].shape) != 1:
        raise ValueError("by_length needs a field 'mask' of (rows, steps), as Dataset.from_sequences makes.")
    if isinstance(fields, str):
        fields = [fields]
    if fields is None:
        fields = data.source.padded_fields
        if not fields:
            raise ValueError("by_length cannot know which fields have a value for each step. Name them: fields=['x'].")
    [steps] = data.fields["mask"].shape
    for name in fields:
        if name not in data or data.fields[name].shape[:1] != (steps,):
            raise ValueError(f"by_length: {name!r} is not a field with the mask's {steps} steps. There is {data}.")
    ends = _bucket_ends(_lengths(data["mask"]), count(buckets, "by_length: buckets"))
    return batched_by(ByLength({*fields, "mask"}, ends), data)


class ByLength(Batching):
    """Puts each row in the first bucket that it fits. `ends` are the buckets' lengths, to which `padded` are cut."""

    def __init__(self, padded: set[str], ends: list[int]) -> None:
        self.padded = padded
        self.ends = ends
        self._lengths: np.ndarray | None = None

    def for_other_rows(self) -> Batching:
        return ByLength(self.padded, self.ends)

    def fields(self, own: dict[str, Field]) -> dict[str, Field]:
        return own | {name: Field(own[name].dtype, (None, *own[name].shape[1:])) for name in self.padded}

    def is_on_device(self, store: Store) -> bool:
        return False

    def shuffling(self, store: Store, batch_size: int) -> str:
        return f"within buckets of {self.ends} steps"

    def windows(self, store: Store, epoch: Epoch) -> Generator[Window, None, None]:
        """A window for each batch, which every process gets whole."""
        source = store.as_source()
        if self._lengths is None or isinstance(store, MemoryStore):  # `replace` may have changed the mask
            self._lengths = _lengths(source.read_field("mask"))
        buckets = np.searchsorted(self.ends, self._lengths)
        # A row that has since grown longer than the last bucket is not cut at all.
        steps_by_bucket = [*self.ends, None]
        for rows in _batches(buckets, epoch)[epoch.start :]:
            data = store.as_source().take(rows)
            steps = steps_by_bucket[buckets[rows].max()]
            for name in self.padded:
                data[name] = np.ascontiguousarray(data[name][:, :steps])
            yield Window(data, np.arange(len(rows))[None], rows[None])


def _batches(buckets: np.ndarray, epoch: Epoch) -> list[np.ndarray]:
    """The rows of each batch of an epoch, from each row's bucket."""
    rng = None if epoch.seed is None else np.random.default_rng([epoch.seed, epoch.number])
    rows = np.arange(len(buckets)) if rng is None else rng.permutation(len(buckets))
    rows = rows[np.argsort(buckets[rows], kind="stable")]
    # What is left of a bucket joins the next one's first batch, so that only one batch is short.
    batches = np.split(rows, range(epoch.batch_size, len(rows), epoch.batch_size))
    if rng is None:
        return batches
    return [batches[number] for number in rng.permutation(len(batches))]


def _lengths(mask: np.ndarray) -> np.ndarray:
    """The steps up to each row's last real one, and at least 1."""
    is_real = mask != 0
    trailing_padding = is_real[:, ::-1].argmax(axis=1)
    return np.where(is_real.any(axis=1), is_real.shape[1] - trailing_padding, 1)


def _bucket_ends(lengths: np.ndarray, buckets: int) -> list[int]:
    """The lengths, at most `buckets` of them, to which the rows are padded with the fewest steps in all."""
    ends = np.unique(lengths)
    if len(ends) > _MOST_CANDIDATES:
        ends = np.unique(np.quantile(lengths, np.linspace(0, 1, _MOST_CANDIDATES), method="higher"))
    rows_within = np.searchsorted(np.sort(lengths), ends, side="right")
    # added[i, j] is the steps in a bucket that ends at ends[j], if the one before it ends at ends[i].
    added = np.where(ends[:, None] < ends, (rows_within - rows_within[:, None]) * ends, np.inf)

    # Dynamic programming over the number of buckets: choices[j] is the best list of ends whose last is ends[j], and
    # steps[j] is what that list pads its rows to.
    choices = [[int(end)] for end in ends]
    steps = rows_within * ends
    for _ in range(min(buckets, len(ends)) - 1):
        totals = steps[:, None] + added
        choices = [[*choices[before], int(end)] for before, end in zip(totals.argmin(axis=0), ends, strict=True)]
        steps = totals.min(axis=0)
    return choices[-1]
