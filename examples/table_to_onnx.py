"""From a messy CSV file to a cross-validated score, and to an ONNX file that is served without this library.

    python examples/table_to_onnx.py
    python examples/table_to_onnx.py --python /a/venv/with/only/onnxruntime/bin/python

The table is a field record of 344 penguins (see data/README.md), with dates, ids, constant columns, comments and gaps.
The model tells their sex.
"""

import argparse
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score

from framework.estimators import NetClassifier

HERE = Path(__file__).parent
TABLE = HERE / "data" / "penguins-raw.csv"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--quick", action="store_true", help="use two folds and a few epochs")
parser.add_argument("--out", type=Path, default=Path("out"), help="where the ONNX file goes")
parser.add_argument("--python", default=sys.executable, help="the Python that serves it")
args = parser.parse_args()

penguins = pd.read_csv(TABLE)
known = penguins.dropna(subset="Sex")
X, y = known.drop(columns=["Sex", "Individual ID", "Sample Number"]), known["Sex"]  # The ids tell a nest's two apart.

# Most comments occur once, so every fold meets new ones. They count as none of the known ones, and we need no warning.
warnings.filterwarnings("ignore", ".*categories that the training data lacked")
net = NetClassifier(random_state=0)
folds = StratifiedKFold(5, shuffle=True, random_state=0)
if args.quick:
    net.set_params(epochs=6)
    folds.n_splits = 2
print(f"Cross-validated accuracy: {cross_val_score(net, X, y, cv=folds).mean():.3f}")

args.out.mkdir(parents=True, exist_ok=True)
path = args.out / "penguins.onnx"
net.fit(X, y).export_onnx(path)

served = json.loads(subprocess.check_output([args.python, HERE / "serve_onnx.py", path, TABLE]))
assert served["label"] == net.predict(penguins).tolist()
difference = np.abs(served["probabilities"] - net.predict_proba(penguins)).max()
print(f"ONNX Runtime gives the same {len(penguins)} labels, and probabilities within {difference:.0e}.")
