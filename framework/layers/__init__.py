"""The built-in layers, and `Layer` for your own."""

from framework.layers.activations import Activation
from framework.layers.attention import MultiHeadAttention
from framework.layers.boltzmann import RBM
from framework.layers.cache import Cache
from framework.layers.containers import Lambda, Parallel, Residual
from framework.layers.core.layer import Layer
from framework.layers.core.recomputing import recomputed
from framework.layers.core.variables import tied
from framework.layers.dense import Dense
from framework.layers.embedding import Embedding
from framework.layers.group_normalization import GroupNorm, RMSNorm
from framework.layers.members import MemberDense
from framework.layers.noise import Dropout, GaussianNoise
from framework.layers.normalization import BatchNorm, LayerNorm
from framework.layers.positions import PositionEmbedding
from framework.layers.preparation.augmentation import RandomCrop, RandomFlip, RandomShift
from framework.layers.preparation.fitted import ZCA, MinMax, Standardize
from framework.layers.preparation.quantiles import PiecewiseLinear, RobustScale
from framework.layers.preparation.scaling import NormalizeContrast, ScalePixels
from framework.layers.recurrent.cells import Cell, GRUCell, LSTMCell, RNNCell
from framework.layers.recurrent.layers import GRU, LSTM, RNN, Bidirectional, Recurrent
from framework.layers.reshaping import Flatten, Reshape
from framework.layers.spatial.convolution import Conv1D, Conv2D, ConvTranspose1D, ConvTranspose2D, MultiscaleConv2D
from framework.layers.spatial.pooling import (
    AveragePool1D,
    AveragePool2D,
    GlobalAveragePool,
    GlobalMaxPool,
    MaxPool1D,
    MaxPool2D,
)
from framework.layers.spatial.upsampling import SubpixelUpsample2D, Upsample1D, Upsample2D
from framework.layers.spatial.volumes import AveragePool3D, Conv3D, MaxPool3D
from framework.layers.units import Highway, Maxout, PReLU

__all__ = [
    "GRU",
    "LSTM",
    "RBM",
    "RNN",
    "ZCA",
    "Activation",
    "AveragePool1D",
    "AveragePool2D",
    "AveragePool3D",
    "BatchNorm",
    "Bidirectional",
    "Cache",
    "Cell",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GaussianNoise",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GroupNorm",
    "Highway",
    "LSTMCell",
    "Lambda",
    "Layer",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "Maxout",
    "MemberDense",
    "MinMax",
    "MultiHeadAttention",
    "MultiscaleConv2D",
    "NormalizeContrast",
    "PReLU",
    "Parallel",
    "PiecewiseLinear",
    "PositionEmbedding",
    "RMSNorm",
    "RNNCell",
    "RandomCrop",
    "RandomFlip",
    "RandomShift",
    "Recurrent",
    "Reshape",
    "Residual",
    "RobustScale",
    "ScalePixels",
    "Standardize",
    "SubpixelUpsample2D",
    "Upsample1D",
    "Upsample2D",
    "recomputed",
    "tied",
]
