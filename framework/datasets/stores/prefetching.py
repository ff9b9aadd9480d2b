"""Reading ahead in a thread."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(produce: Callable[[threading.Event], Iterator[list[Item]]]) -> Generator[Item, None, None]:
    """The items of each list that `produce(stopped)` gives, while a thread makes the next list.

    `produce` should return soon after `stopped` is set, which closing this generator does.
    """
    stopped = threading.Event()
    lists = produce(stopped)
    with ThreadPoolExecutor(1, thread_name_prefix="framework-reader") as thread:
        try:
            coming = thread.submit(lambda: next(lists, None))
            while (items := coming.result()) is not None:
                coming = thread.submit(lambda: next(lists, None))
                yield items[0]
                for item in items[1:]:
                    if coming.done():
                        coming.result()  # A failed read ends the run now, and not after a long window.
                    yield item
        finally:
            stopped.set()
