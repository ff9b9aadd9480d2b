"""The command `framework`. `commands` has its options, and imports the library only once a command runs."""

from framework.cli.commands import main

__all__ = ["main"]
