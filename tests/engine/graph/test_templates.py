import pytensor
import pytensor.tensor as T

from framework.engine import built_once, fingerprint


def moments(x, axis, shift):
    return x.mean(axis) + shift, x.reshape((-1, x.shape[-1])), x


def test_equal_parts_are_built_once_and_each_is_the_graph_that_the_function_would_build():
    calls = []
    once = built_once(lambda *arguments: calls.append(1) or moments(*arguments))
    cases = [("int8", (None, 3), 0, 1), ("int8", (None, 4), 0, 1), ("int8", (None, 3), 1, 1), ("float32", (2, 3), 0, 1)]
    cases += [("float32", (2, 3), 0, 1.0), ("float32", (2, 3), 0, 0.1)]
    for float_type in ("float32", "float64", "float32"):
        for dtype, shape, *plain in cases:
            x = T.tensor(dtype=dtype, shape=shape)
            with pytensor.config.change_flags(floatX=float_type):
                copy, own = once(x, *plain), moments(x, *plain)
            assert fingerprint([x], copy, with_types=True) == fingerprint([x], own, with_types=True)
    assert len(calls) == 2 * len(cases)
    assert "once(x, *plain)" in copy[0].tag.trace[0][-1][3]
