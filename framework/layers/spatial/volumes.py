"""Convolution and pooling over three spatial axes, as in scans and videos."""

from framework.layers.spatial.convolution import _Conv
from framework.layers.spatial.pooling import _AveragePool, _MaxPool


class Conv3D(_Conv):
    """A convolution over (batch, depth, height, width, channels), with the formula of `Conv2D`.

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size: one integer, or three. `W` is (*kernel_size, channels // groups, filters).
        activation: As for `Conv2D`.
        stride: The step between windows: one integer, or three.
        padding: As for `Conv2D`.
        dilation: The step between the kernel's taps: one integer, or three.
        groups: As for `Conv2D`.
        bias: Whether to add the bias `b`.
        W: The initial kernel, as for `Conv2D`.
        b: The initial bias.

    >>> import pytensor.tensor as T
    >>> Conv3D(8, 3, stride=(1, 2, 2), padding="same")(T.tensor5(shape=(None, 6, 16, 16, 1))).type.shape
    (None, 6, 8, 8, 8)
    """

    _rank = 3


class MaxPool3D(_MaxPool):
    """`MaxPool2D` for (batch, depth, height, width, channels).

    Args:
        size: The window's size: one integer, or three.
        stride: The step between windows, which is `size` by default.
        padding: As for `MaxPool2D`.
        partial: As for `MaxPool2D`.

    >>> import pytensor.tensor as T
    >>> MaxPool3D((1, 2, 2))(T.tensor5(shape=(None, 6, 8, 8, 3))).type.shape
    (None, 6, 4, 4, 3)
    """

    _rank = 3


class AveragePool3D(_AveragePool):
    """`AveragePool2D` for (batch, depth, height, width, channels).

    Args:
        size: The window's size: one integer, or three.
        stride: The step between windows, which is `size` by default.
        padding: As for `AveragePool2D`.
        partial: As for `AveragePool2D`.
        count_padding: As for `AveragePool2D`.

    >>> import pytensor.tensor as T
    >>> AveragePool3D(2)(T.tensor5(shape=(None, 6, 8, 8, 3))).type.shape
    (None, 3, 4, 4, 3)
    """

    _rank = 3
