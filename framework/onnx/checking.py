"""Holding an ONNX model to the outputs that it should give."""

from collections.abc import Iterable, Mapping

import numpy as np

TOLERANCE = 1e-4
_ERRORS_ONLY = 3

Arrays = Mapping[str, np.ndarray]


def check(content: bytes, cases: Iterable[tuple[Arrays, Arrays]]) -> None:
    """Each case is inputs and outputs by name. The tolerance is relative to an output's largest value, if above 1."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ERRORS_ONLY, 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for inputs, outputs in cases:
        for (name, expected), actual in zip(outputs.items(), session.run(list(outputs), inputs), strict=True):
            if problem := _difference(actual, expected):
                shapes = {name: array.shape for name, array in inputs.items()}
                raise ValueError(
                    f"On inputs of the shapes {shapes}, ONNX Runtime's {name!r} {problem}, so no file was written. "
                    "A model that magnifies rounding errors does this, above all on inputs unlike its training data: "
                    "pass some real rows, as in export_onnx(path, x[:8])."
                )


def _difference(actual: np.ndarray, expected: np.ndarray) -> str | None:
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, where predict gives {expected.shape}"
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        wrong = ~np.isclose(actual, expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True)
    else:
        wrong = actual != expected
    return f"holds {actual[wrong][0]}, where predict gives {expected[wrong][0]}" if wrong.any() else None
