"""Continuing sequences of tokens with a language model, in one compiled loop."""

from framework.generation.continuation import generate

__all__ = ["generate"]
