"""What a file of weights holds."""

from typing import NamedTuple

import numpy as np

from framework.weights.keras_models import KerasModel


class Contents(NamedTuple):
    """The arrays by name, with what the file records about them."""

    arrays: dict[str, np.ndarray]
    is_ordered: bool
    """Whether the file records the arrays' order. If not, they are sorted by name."""
    keras_model: KerasModel | None = None
    """The layers and their settings, if Keras saved a whole model."""
    flips_kernels: bool = False
    """Whether Keras saved it on its Theano backend, whose convolution flipped the kernels."""
