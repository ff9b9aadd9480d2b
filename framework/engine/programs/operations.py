"""Which of a program's heavy operations run without a native kernel."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from framework.engine.programs.key import Computation, Key
from framework.engine.programs.program import lowered_for

# The rest, such as sums and elementwise maths, XLA runs as fast as memory allows.
_HEAVY = {
    "stablehlo.cholesky": "Cholesky factorization",
    "stablehlo.convolution": "convolution",
    "stablehlo.dot_general": "matrix product",
    "stablehlo.fft": "Fourier transform",
    "stablehlo.gather": "reading by index",
    "stablehlo.reduce_window": "pooling",
    "stablehlo.scatter": "writing by index",
    "stablehlo.select_and_scatter": "gradient of pooling",
    "stablehlo.sort": "sorting",
    "stablehlo.triangular_solve": "triangular solve",
}


def without_kernel(computation: Computation, arrays: Sequence[Any]) -> list[str]:
    """Each such operation once, with the dtype and the shape of its result. The largest come first."""
    found: dict[str, int] = {}
    module: Any = lowered_for(computation, Key.of(computation, arrays, None)).compiler_ir()
    for operation in _inside(module.operation):
        if name := _name(operation):
            result = operation.results[0].type if operation.results else None
            shape = tuple(getattr(result, "shape", ()))
            found[f"{name}, giving {getattr(result, 'element_type', 'nothing')} {shape}"] = math.prod(shape)
    return sorted(found, key=lambda text: -found[text])


def _inside(operation: Any) -> Iterator[Any]:
    for region in operation.regions:
        for block in region:
            for inner in block:
                yield inner.operation
                yield from _inside(inner.operation)


def _name(operation: Any) -> str | None:
    if operation.name != "stablehlo.custom_call":
        return _HEAVY.get(operation.name)
    target = operation.attributes["call_target_name"].value
    if "python" in target:
        return "an Op that runs in Python"
    return f"linear algebra ({target})" if target.startswith("lapack") else None
