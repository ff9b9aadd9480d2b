"""What all commands do alike: one message for bad input, and an output that is whole and spares the inputs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from framework._support.files import check_writable, csv_line, expanded, replacing

# What the library raises for bad input, a missing extra or a full disk.
_REFUSALS = (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError, FloatingPointError)
# A file's names could otherwise hold commands for the terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Command(click.Command):
    """A refusal is one message, which speaks of the command's options and not of Python's arguments."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click leaves quietly.
            raise
        except _REFUSALS as error:
            raise click.ClickException(_printable(self._reworded(error))) from None

    def _reworded(self, error: Exception) -> str:
        flags = {str(option.name): option.opts[0] for option in self.params if isinstance(option, click.Option)}
        text = getattr(error, "problem", None) or str(error) or type(error).__name__
        text = re.sub(r"(?<= )(\w+)=(?=[ ,.]|$)", lambda match: flags.get(match[1], match[0]), text)
        if helpful := [flags[name] for name in getattr(error, "remedies", ()) if name in flags]:
            text += f" Or use {' or '.join(helpful)}."
        return " ".join([text, *getattr(error, "__notes__", ())])


def say(text: object) -> None:
    click.echo(_printable(str(text)))


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse now, and not after the work, an output that cannot be written or that would replace an input."""
    sources = [source for source in inputs if source is not None]
    targets = [expanded(output).resolve() for output in outputs if output is not None]
    for target in targets:
        if targets.count(target) > 1:
            raise ValueError(f"{target} is named for two outputs. Give each its own file.")
        if not target.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {target}: its folder does not exist. Create it first.")
        for source in sources if target.exists() else ():
            if target.samefile(source) or target.is_relative_to(source.resolve()):
                raise ValueError(f"Writing {target} would overwrite the input {source}. Choose another name.")
        check_writable(target)


def write_csv(path: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_line(columns))
        file.writelines(map(csv_line, zip(*columns.values(), strict=True)))
    say(f"Wrote {path}. Rows: {len(next(iter(columns.values()))):,}. Columns: {', '.join(columns)}.")
