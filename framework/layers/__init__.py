"""The built-in layers, and `Layer` for your own."""

from framework.layers.activations import Activation
from framework.layers.base import Layer
from framework.layers.containers import Lambda, Parallel, Residual
from framework.layers.dense import Dense
from framework.layers.noise import Dropout, GaussianNoise
from framework.layers.normalization import BatchNorm, LayerNorm
from framework.layers.reshaping import Flatten, Reshape
from framework.layers.units import Highway, Maxout, PReLU
from framework.layers.variables import tied

__all__ = [
    "Activation",
    "BatchNorm",
    "Dense",
    "Dropout",
    "Flatten",
    "GaussianNoise",
    "Highway",
    "Lambda",
    "Layer",
    "LayerNorm",
    "Maxout",
    "PReLU",
    "Parallel",
    "Reshape",
    "Residual",
    "tied",
]
