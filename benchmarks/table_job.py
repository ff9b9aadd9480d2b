"""Fit one library's default estimator to one table, and print its test error. `tables.py` runs this."""

import sys

import pandas as pd
from public_tables import TABLES, error, split


def typed(train, test):
    """For the peers: dates as days, and text as categories."""
    frame = pd.concat([train, test])
    for name in frame.select_dtypes("datetimetz"):
        frame[name] = (frame[name] - train[name].min()) / pd.Timedelta(days=1)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].fillna("missing").astype("category")
    return frame[: len(train)], frame[len(train) :]


def filled(train, test):
    """For the peers that refuse gaps: the mean, and a column that says where it stands in."""
    train, test = typed(train, test)
    means = train.mean(numeric_only=True)
    gappy = [name for name in means.index if train[name].isna().any()]
    marked = (frame.join(frame[gappy].isna().astype(float).add_suffix(" missing")) for frame in (train, test))
    return [frame.fillna(means) for frame in marked]


def framework(is_classification, train, test):
    from framework.estimators import NetClassifier, NetRegressor

    return (NetClassifier if is_classification else NetRegressor)(random_state=0), train, test


def realmlp(is_classification, train, test):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    kind = RealMLP_TD_Classifier if is_classification else RealMLP_TD_Regressor
    return kind(random_state=0, device="cpu", n_threads=THREADS), *filled(train, test)


def boosting(is_classification, train, test):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    return kind(random_state=0), *typed(train, test)


def mlp(is_classification, train, test):
    from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    categories = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")
    columns = make_column_transformer(categories, remainder=StandardScaler())
    regressor = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    network = MLPClassifier(random_state=0) if is_classification else regressor
    return make_pipeline(columns, network), *filled(train, test)


if __name__ == "__main__":
    side, name, THREADS = sys.argv[1], sys.argv[2], int(sys.argv[3])
    train, y_train, test, y_test = split(name)
    estimator, train, test = globals()[side](TABLES[name].is_classification, train, test)
    print(error(name, y_test, estimator.fit(train, y_train).predict(test)))
