"""Names for annotating your own layers, models and costs.

- `Tensor`: a symbolic array, which is PyTensor's `TensorVariable`.
- `Shared`: a variable that holds a value, such as a param.
- `Init`: what `add_param` takes for a first value.
- `ActivationLike`: a function of a tensor, the name of a built-in one, or None.
"""

from framework.engine import Shared, Tensor
from framework.layers import ActivationLike, Init

__all__ = ["ActivationLike", "Init", "Shared", "Tensor"]
