"""Fit one library's default estimator to some tables, and print a line of JSON for each. `tables.py` runs this."""

import json
import os
import sys
import time

import pandas as pd
from public_tables import TABLES, error, split


def typed(train, test):
    """For the peers: dates as days, and text as categories."""
    frame = pd.concat([train, test])
    for name in frame.select_dtypes("datetimetz"):
        frame[name] = (frame[name] - train[name].min()) / pd.Timedelta(days=1)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(object).fillna("missing").astype(str).astype("category")
    return frame[: len(train)], frame[len(train) :]


def framework(is_classification, train, test):
    from framework.estimators import NetClassifier, NetRegressor

    return (NetClassifier if is_classification else NetRegressor)(random_state=0), train, test


def catboost(is_classification, train, test):
    from catboost import CatBoostClassifier, CatBoostRegressor

    train, test = typed(train, test)
    kind = CatBoostClassifier if is_classification else CatBoostRegressor
    categories = list(train.select_dtypes("category"))
    quiet = {"verbose": False, "allow_writing_files": False}
    return kind(cat_features=categories, thread_count=len(os.sched_getaffinity(0)), **quiet), train, test


def boosting(is_classification, train, test):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    return kind(random_state=0), *typed(train, test)


if __name__ == "__main__":
    side, *names = sys.argv[1:]
    for name in names:
        train, y_train, test, y_test = split(name)
        estimator, train, test = globals()[side](TABLES[name].is_classification, train, test)
        cpu, wall = time.process_time(), time.perf_counter()
        figure = error(name, estimator.fit(train, y_train), test, y_test)
        seconds = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
        print(json.dumps({"side": side, "table": name, "error": figure, **seconds}), flush=True)
