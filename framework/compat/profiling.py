"""`profile=True`. A function is timed as a whole, since XLA merges its nodes."""

import atexit
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class ProfileStats:
    def __init__(self, atexit_print: bool = True, flag_time_thunks: Any = None, message: Any = None, **options: Any):
        self.message = message
        self.compile_time = self.fct_call_time = 0.0
        self.fct_callcount = 0
        if atexit_print:
            atexit.register(lambda: self.summary() if self.fct_callcount else None)

    @contextmanager
    def timing_a_call(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.fct_call_time += time.perf_counter() - started
        self.fct_callcount += 1

    def summary(self, file: Any = None, **options: Any) -> None:
        print(
            f"Profile of {self.message or 'a function'}: {self.compile_time:.3f} s to make it, and "
            f"{self.fct_call_time:.3f} s in {self.fct_callcount} calls, with their compiling. Ops are not timed apart.",
            file=file or sys.stderr,
        )


def profile_of(profile: Any, name: str | None) -> ProfileStats | None:
    """From the `profile` argument of `function`: True, a message, or a ProfileStats to add to."""
    if not profile or isinstance(profile, ProfileStats):
        return profile or None
    return ProfileStats(message=profile if isinstance(profile, str) else name)
