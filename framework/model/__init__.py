"""`Model`, `Sequential` and `Ensemble`: layers that can build, predict, save and load."""

from framework.model.ensemble import Ensemble
from framework.model.model import Model, Sequential

__all__ = ["Ensemble", "Model", "Sequential"]
