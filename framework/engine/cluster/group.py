"""The links between the processes of a run, over which they meet before each exchange of arrays.

XLA's collectives wait for ever for a process that has raised an exception or left its script. So no process enters one
until all have said here that they will, and a process that cannot says why.
"""

import json
import os
import socket
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from framework.errors import ProcessError

# After a failure, a process that is still running this much later is ended. The one that failed goes first, which
# frees any that wait for it inside a collective, so that they can still save.
_OWN_SECONDS, _OTHERS_SECONDS = 10, 20
_GREETING_SECONDS = 5


class Ending(NamedTuple):
    """How a process left. `is_orderly` says that it still waits for the others, to shut JAX down with them."""

    description: str
    is_failure: bool
    is_orderly: bool


class Link:
    """A connection that carries lines of JSON."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self._lines = connection, connection.makefile("rb")

    def send(self, *message: Any) -> None:
        with suppress(OSError):  # the thread that reads this link reports its end
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, most_bytes: int = -1) -> Any:
        """None once the other side has gone, or if it does not speak JSON."""
        try:
            return json.loads(self._lines.readline(most_bytes))
        except (OSError, ValueError):
            return None

    def close(self) -> None:
        self._lines.close()
        self.connection.close()


def accept(listener: socket.socket, count: int, password: str) -> dict[int, Link]:
    """Process 0's link to each of the others. Whatever else connects is turned away."""
    links: dict[int, Link] = {}
    while len(links) < count - 1:
        link = Link(listener.accept()[0])
        link.connection.settimeout(_GREETING_SECONDS)
        match link.receive(most_bytes=200):
            case [word, int(rank)] if word == password:
                link.connection.settimeout(None)
                links[rank] = link
            case _:
                link.close()
    return links


def connect(address: tuple[str, int], rank: int, password: str) -> dict[int, Link]:
    """Another process's link to process 0."""
    link = Link(socket.create_connection(address))
    link.send(password, rank)
    return {0: link}


class Group:
    """Processes in a star around process 0. Their meetings are numbered, and each process attends all in turn."""

    def __init__(self, rank: int, count: int, links: dict[int, Link]) -> None:
        self.rank, self.count, self._links = rank, count, links
        self._next = 0
        self._brought: dict[int, dict[int, Any]] = defaultdict(dict)  # by meeting, and then by rank
        self._failures: dict[int, str] = {}  # by the meeting that a process missed
        self._endings: dict[int, Ending] = {}  # by rank
        self._changed, self._sending = threading.Condition(), threading.Lock()
        for other in links:
            threading.Thread(target=self._listen, args=[other], name="framework-link", daemon=True).start()
        threading.Thread(target=self._watch, name="framework-watchdog", daemon=True).start()

    def meet(self, value: Any) -> list[Any]:
        """What each process has brought to the next meeting, by rank. Raises ProcessError if one will not come."""
        number, self._next = self._next, self._next + 1
        if self.rank:
            self._send("brings", number, [[self.rank, value]])
        else:
            self._note("brings", number, [[0, json.loads(json.dumps(value))]])
        with self._changed:
            self._changed.wait_for(lambda: len(self._brought[number]) == self.count or self._absence(number))
            brought = self._brought.pop(number)
            if len(brought) < self.count:
                raise ProcessError(self._absence(number))
        if not self.rank:
            self._send("brings", number, list(brought.items()))
        return [brought[rank] for rank in range(self.count)]

    def miss(self, cause: str) -> None:
        """Have the next meeting raise in the others. Nothing follows if they miss it too, as after a common error."""
        self._send("fails", self._next, f"Process {self.rank} failed with {cause}")
        self._next += 1

    def death(self, seconds: float) -> str | None:
        """The news of a process that has gone without a word, if it comes within this time."""
        with self._changed:
            return self._changed.wait_for(self._death, seconds)

    def leave(self, cause: str | None) -> None:
        """Wait for all the others to end too. `cause` is the exception that has ended this one's script, if any."""
        how = f"failed with {cause}" if cause else "has reached the end of its script, while this one waits for it."
        message = ("ends", self.rank, Ending(f"Process {self.rank} {how}", bool(cause), True))
        self._send(*message)
        self._note(*message)
        with self._changed:
            self._changed.wait_for(lambda: len(self._endings) == self.count or self._is_cut_off())
            death = self._death()
        if death:  # JAX's shutdown would wait for the dead
            _exit(None if cause else death)

    def _absence(self, number: int) -> str | None:
        missed = [cause for meeting, cause in sorted(self._failures.items()) if meeting >= number]
        ended = [ending.description for ending in self._endings.values()]
        return next(iter(missed + ended), None)

    def _death(self) -> str | None:
        return next((ending.description for ending in self._endings.values() if not ending.is_orderly), None)

    def _is_cut_off(self) -> bool:
        return 0 in self._endings and not self._endings[0].is_orderly

    def _send(self, *message: Any, but: int | None = None) -> None:
        with self._sending:  # so that news of a process that has moved on never overtakes a meeting's result
            for rank, link in self._links.items():
                if rank != but:
                    link.send(*message)

    def _listen(self, other: int) -> None:
        while message := self._links[other].receive():
            self._hear(other, message)
        with self._changed:
            known, is_over = self._endings.get(other), len(self._endings) == self.count
        if not is_over:
            died = f"Process {other} has died: it was killed, or crashed, or its connection was lost."
            cause = known.description if known and known.is_failure else died
            self._hear(other, ["ends", other, Ending(cause, is_failure=True, is_orderly=False)])

    def _hear(self, other: int, message: list[Any]) -> None:
        if message[0] != "brings":
            self._send(*message, but=other)
        self._note(*message)

    def _note(self, kind: str, key: int, content: Any) -> None:
        with self._changed:
            if kind == "brings":
                self._brought[key].update(content)
            elif kind == "fails":
                self._failures.setdefault(key, content)
            else:
                self._endings[key] = Ending(*content)
            self._changed.notify_all()

    def _watch(self) -> None:
        """End this process some time after any has failed, wherever its main thread then is."""
        with self._changed:
            failed = self._changed.wait_for(lambda: [rank for rank, one in self._endings.items() if one.is_failure])
        is_own = failed[0] == self.rank
        time.sleep(_OWN_SECONDS if is_own else _OTHERS_SECONDS)
        _exit(None if is_own else self._endings[failed[0]].description)


def _exit(cause: str | None) -> NoReturn:
    with suppress(OSError, ValueError):  # a launcher may have closed the streams
        if cause:
            print(f"This process ends, since another has. {cause}", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(1)
