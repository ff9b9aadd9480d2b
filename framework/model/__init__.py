"""`Model` and `Sequential`: layers that can build, predict, save and load."""

from framework.model.model import Model, Sequential

__all__ = ["Model", "Sequential"]
