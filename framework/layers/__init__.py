"""The built-in layers, and `Layer` for your own.

The names that are not in `__all__` are for the library's other packages, and may change in any release.
"""

from framework.layers.activations import Activation
from framework.layers.attention import MultiHeadAttention
from framework.layers.boltzmann import RBM
from framework.layers.cache import Cache
from framework.layers.containers import Lambda, Parallel, Residual
from framework.layers.core.layer import Layer
from framework.layers.core.recomputing import recomputed
from framework.layers.core.variables import adopt, tied
from framework.layers.dense import Dense
from framework.layers.embedding import Embedding
from framework.layers.members import MemberDense
from framework.layers.noise import Dropout, GaussianNoise
from framework.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from framework.layers.positions import PositionEmbedding, RotaryPositions
from framework.layers.preparation.augmentation import RandomCrop, RandomFlip, RandomShift
from framework.layers.preparation.fitted import ZCA, MinMax, Standardize
from framework.layers.preparation.quantiles import PiecewiseLinear, RobustScale
from framework.layers.preparation.scaling import NormalizeContrast, ScalePixels
from framework.layers.quantizing import quantize
from framework.layers.recurrent.cells import Cell, GRUCell, LSTMCell, RNNCell
from framework.layers.recurrent.layers import GRU, LSTM, RNN, Bidirectional, Recurrent
from framework.layers.reshaping import Flatten, Reshape
from framework.layers.spatial.convolution import (
    Conv1D,
    Conv2D,
    Conv3D,
    ConvTranspose1D,
    ConvTranspose2D,
    MultiscaleConv2D,
)
from framework.layers.spatial.pooling import (
    AveragePool1D,
    AveragePool2D,
    AveragePool3D,
    GlobalAveragePool,
    GlobalMaxPool,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from framework.layers.spatial.upsampling import SubpixelUpsample2D, Upsample1D, Upsample2D
from framework.layers.units import GatedMLP, Highway, Maxout, PReLU

# isort: split
# Walking the tree of layers, and nests of tensors.
from framework.layers.core.freezing import frozen_variables as frozen_variables
from framework.layers.core.nests import map_tensors as map_tensors
from framework.layers.core.nests import shapes_of as shapes_of
from framework.layers.core.nests import tensors as tensors
from framework.layers.core.randomness import chosen_by as chosen_by
from framework.layers.core.randomness import named_keys as named_keys
from framework.layers.core.tree import attributes as attributes
from framework.layers.core.tree import core_of as core_of
from framework.layers.core.tree import describe as describe
from framework.layers.core.tree import is_param as is_param
from framework.layers.core.tree import join as join
from framework.layers.core.tree import kept_for as kept_for
from framework.layers.core.tree import layers_in as layers_in
from framework.layers.core.tree import needs_build as needs_build
from framework.layers.core.tree import own_dtype as own_dtype
from framework.layers.core.tree import own_seed as own_seed
from framework.layers.core.tree import own_variables as own_variables
from framework.layers.core.tree import params_in as params_in
from framework.layers.core.tree import variables_in as variables_in

# isort: split
# Running a pass.
from framework.layers.core.advice import watching as watching
from framework.layers.core.applying import apply_layer as apply_layer
from framework.layers.core.applying import run_pass as run_pass
from framework.layers.core.applying import trace_method as trace_method
from framework.layers.core.passes import Call as Call
from framework.layers.core.passes import Pass as Pass
from framework.layers.core.passes import PassResult as PassResult
from framework.layers.core.passes import current as current

# isort: split
# Knowing when what was traced is out of date.
from framework.layers.core.host_noise import without_host_noise as without_host_noise
from framework.layers.core.staleness import Traced as Traced
from framework.layers.core.staleness import is_tracing as is_tracing
from framework.layers.core.staleness import note_read as note_read

# isort: split
# Describing a model in a file, and building it again from that.
from framework.layers.core.building import decode_argument as decode_argument
from framework.layers.core.building import ensure_built as ensure_built
from framework.layers.core.building import refuse_missing_mask as refuse_missing_mask
from framework.layers.core.settings import OPAQUE as OPAQUE
from framework.layers.core.settings import is_built_in as is_built_in
from framework.layers.core.settings import public_settings as public_settings
from framework.layers.core.storing import restored_state as restored_state
from framework.layers.core.storing import stored_state as stored_state
from framework.layers.core.variables import Tie as Tie
from framework.layers.core.variables import shapes_only as shapes_only

# isort: split
# Fitting the layers that prepare data.
from framework.layers.preparation.fitted import Fitted as Fitted
from framework.layers.preparation.fitted import applications as applications
from framework.layers.preparation.fitted import dataset_batches as dataset_batches
from framework.layers.preparation.fitted import rows_per_batch as rows_per_batch
from framework.layers.preparation.moments import Moments as Moments
from framework.layers.preparation.precision import refuse_if_rounded_away as refuse_if_rounded_away

# isort: split
# Types of layers' arguments.
from framework.layers.activations import ActivationLike as ActivationLike
from framework.layers.dense import Init as Init

# isort: split
# Following masks and caches through a model.
from framework.layers.branches import takes_cache as takes_cache
from framework.layers.branches import takes_mask as takes_mask
from framework.layers.cache import CannotCacheError as CannotCacheError
from framework.layers.cache import State as State
from framework.layers.containers import apply_branch as apply_branch
from framework.layers.core.steps import layers_taken_as_causal as layers_taken_as_causal
from framework.layers.core.steps import reach as reach
from framework.layers.core.steps import refusing_padding as refusing_padding
from framework.layers.recurrent.cells import checked_state as checked_state

# What users import.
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
    "GatedMLP",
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
    "RotaryPositions",
    "ScalePixels",
    "Standardize",
    "SubpixelUpsample2D",
    "Upsample1D",
    "Upsample2D",
    "adopt",
    "quantize",
    "recomputed",
    "tied",
]
