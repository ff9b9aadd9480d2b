"""Record the table models of the installed release: PYTENSOR_FLAGS=traceback__limit=0 python record_tables.py FOLDER"""

import gzip
import json
import pickle
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from framework import Dataset, Sequential, layers

# For each schema: the columns that the release has to know, and the options.
SCHEMAS = {
    "means": (["size", "town", "new", "point"], {"missing": "mean"}),
    "number": (["size", "town", "rooms"], {"missing": -1, "categorical": ["rooms"], "dtype": "float64"}),
    "separate": (["size", "town", "rooms", "time"], {"missing": 0, "separate": ["town", "rooms"]}),
    "flags": (["size", "town", "day", "wait", "none"], {"missing": "flag"}),
    "pooled": (["town", "code", "day", "time"], {"missing": "flag", "max_categories": 2}),
}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    cycle = np.arange(rows)
    return pd.DataFrame(
        {
            "size": np.where(cycle % 5 == 1, np.nan, rng.lognormal(size=rows)),
            "town": np.array(["Bonn", "Köln", None, "Bonn", "Ulm", "Köln"])[cycle % 6],
            "new": cycle % 2 == 0,
            "rooms": cycle % 3 + 1,
            "point": rng.normal(size=(rows, 2)).tolist(),
            "time": 1.7e9 + 1e5 * rng.integers(1000, size=rows),
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9000, size=rows), "h")).where(cycle != 3),
            "wait": pd.to_timedelta(rng.integers(100, size=rows), "h"),
            "code": [f"c{seed}-{row}" for row in cycle],
            "none": np.nan,
            "y": np.array(["low", "mid", "high"])[cycle % 3],
        }
    )


def network():
    return Sequential([layers.Standardize(), layers.MinMax(), layers.ZCA(0.1), layers.Dense(3)])


def estimator_inputs(frame):
    """What each recorded estimator is given."""
    columns = frame.drop(columns=["y", "point"])
    matrix = frame[["size", "rooms", "time"]].to_numpy()
    return {"classifier": columns, "regressor": columns, "matrix": matrix, "own": matrix}


def fitted_estimators(frame):
    from framework.estimators import NetClassifier, NetRegressor

    small = {"members": 2, "hidden": (), "epochs": 2, "random_state": 0}
    inputs = estimator_inputs(frame)
    targets = np.column_stack([frame["rooms"], 500 - frame["rooms"] ** 2])
    own = Sequential([layers.Dense(3)])
    return {
        "classifier": NetClassifier(**small, categorical=["rooms"]).fit(inputs["classifier"], frame["y"]),
        "regressor": NetRegressor(**small, max_categories=2).fit(inputs["regressor"], targets),
        "matrix": NetRegressor(**small).fit(inputs["matrix"], targets[:, 1]),
        "own": NetClassifier(**small, model=own).fit(inputs["own"], frame["rooms"]),
    }


def record(folder):
    train, later = table(36, seed=0), table(8, seed=1)
    has_estimators = find_spec("framework.estimators") is not None
    recorded = {"schemas": {}, "outputs": {}}
    for name, (columns, options) in SCHEMAS.items():
        if options["missing"] == "flag" and not has_estimators:
            continue
        data = Dataset.from_frame(train[[*columns, "y"]], target="y", **options)
        fields = Dataset.from_frame(later[[*columns, "y"]], like=data)[:]
        recorded["schemas"][name] = {"schema": data.schema, "fields": {key: fields[key].tolist() for key in fields}}
        if name == "means":
            model = network().prepare(data)
            model.save(folder / "table-weights.safetensors")
            recorded["outputs"]["model"] = model.predict(fields["x"]).tolist()
            pickled = {"model": model, "dataset": data}
    if has_estimators:
        pickled["estimators"] = fitted_estimators(train)
        for name, x in estimator_inputs(later).items():
            net = pickled["estimators"][name]
            recorded["outputs"][name] = getattr(net, "predict_proba", net.predict)(x).tolist()
    (folder / "tables.json").write_text(json.dumps(recorded) + "\n")
    (folder / "tables.pickle.gz").write_bytes(gzip.compress(pickle.dumps(pickled), mtime=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record(Path(sys.argv[1]))
