"""Continuing sequences of tokens with a language model, in one compiled loop."""

from framework.generation.generate import generate

__all__ = ["generate"]
