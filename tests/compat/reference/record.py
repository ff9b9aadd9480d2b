"""Write NAME.npz from NAME.py, for each NAME given. Run it under the real Theano 1.0.5 (Python 3.8, NumPy 1.19)."""

import importlib
import os
import sys

import numpy as np

os.environ["THEANO_FLAGS"] = os.environ.get("THEANO_FLAGS", "") + ",floatX=float32"
for name in sys.argv[1:]:
    module = importlib.import_module(name)
    cases = {key: case for key, case in vars(module).items() if key.startswith("case_")}
    results = {f"{key}.{i}": array for key, case in cases.items() for i, array in enumerate(case())}
    np.savez_compressed(os.path.splitext(module.__file__)[0], **results)
