"""Hold the cases of NAME.py against the results in NAME.npz.

python -m framework.compat compare.py NAME
python compare.py NAME --record     # only under the real Theano 1.0.5 (Python 3.8, NumPy 1.19)
"""

import importlib
import os
import sys
import traceback

import numpy as np


def compare(results, expected):
    assert len(results) == len(expected), f"{len(results)} results, not {len(expected)}"
    for position, wanted in enumerate(expected):
        result, where = np.asarray(results[position]), f"result {position}"
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), (where, result, wanted)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=2e-4, atol=2e-5, equal_nan=False, err_msg=where)
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=where)


def cases_of(name):
    cases = {key: case for key, case in vars(importlib.import_module(name)).items() if key.startswith("case_")}
    return cases, os.path.join(os.path.dirname(os.path.abspath(__file__)), name + ".npz")


def failures(name):
    cases, path = cases_of(name)
    failed = 0
    with np.load(path) as recorded:
        for key, case in cases.items():
            try:
                compare(case(), [recorded[entry] for entry in recorded.files if entry.startswith(key + ".")])
            except Exception:
                failed += 1
                print(key, traceback.format_exc(limit=-3))
    print(f"{len(cases) - failed} passed, {failed} failed")
    return failed


def main(name, *options):
    os.environ["THEANO_FLAGS"] = os.environ.get("THEANO_FLAGS", "") + ",floatX=float32"
    if "--record" not in options:
        sys.exit(failures(name) > 0)
    cases, path = cases_of(name)
    np.savez_compressed(path, **{f"{key}.{i}": a for key, case in cases.items() for i, a in enumerate(case())})


if __name__ == "__main__":
    main(*sys.argv[1:])
