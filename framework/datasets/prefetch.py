"""Reading one item ahead in a thread that never outlives its reader."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Prefetcher(Generic[Item]):
    """Iterates over `produce(stopped)`, one item ahead. `produce` should return soon after `stopped` is set."""

    def __init__(self, produce: Callable[[threading.Event], Iterator[Item]]) -> None:
        self._stopped = threading.Event()
        self._items = produce(self._stopped)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="framework-reader")

    def __enter__(self) -> "Prefetcher[Item]":
        self._ask()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._thread.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[Item]:
        while (item := self._next.result()) is not None:
            self._ask()
            yield item

    def raise_if_failed(self) -> None:
        if self._next.done():
            self._next.result()

    def _ask(self) -> None:
        self._next = self._thread.submit(lambda: next(self._items, None))
