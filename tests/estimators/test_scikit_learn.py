"""The estimators among scikit-learn's own checks and tools. They are small here, since most of a fit is compiling."""

import ast
import importlib
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

from framework import estimators
from framework.estimators import NetClassifier, NetRegressor
from tests.effort import thorough

SMALL = {"members": 2, "hidden": (), "epochs": 6, "learning_rate": 0.05, "random_state": 0}


def run_checks(estimator, word):
    checks = [pair for pair in estimator_checks_generator(estimator) if word in pair[1].func.__name__]
    for instance, check in checks:
        if check.func.__name__ != "check_array_api_input":  # It skips itself without a setting of SciPy's.
            check(instance)
    return len(checks)


def test_the_classifier_passes_the_checks_for_classifiers():
    assert run_checks(NetClassifier(**SMALL), "classif") > 3


@thorough
def test_the_classifier_passes_every_check():
    assert run_checks(NetClassifier(**SMALL), "check") > 50


def test_the_regressor_passes_the_checks_for_regressors():
    """The other checks are of code that it shares with the classifier."""
    assert run_checks(NetRegressor(**SMALL), "regress") > 5
    assert run_checks(NetRegressor(**SMALL), "invariance") >= 2


def test_a_parallel_search_over_a_pipeline_and_then_calibration():
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(PCA(2), NetClassifier(**SMALL))
    search = GridSearchCV(pipeline, {"netclassifier__learning_rate": [1e-7, 0.05]}, cv=2, n_jobs=2).fit(x, y)
    assert search.best_params_ == {"netclassifier__learning_rate": 0.05}
    calibrated = CalibratedClassifierCV(search.best_estimator_, cv=2).fit(x, y)
    assert calibrated.score(x, y) > 0.8
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict_proba(x), search.predict_proba(x))


# All but the front end of the command line, which reads its files as the readers do.
MODULES = sorted(path for path in Path(estimators.__file__).parent.glob("*.py") if path.stem != "files")


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_only_public_names_are_imported(path):
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        module = getattr(node, "module", None) or ""
        if module.startswith("framework") and not module.startswith(("framework.estimators", "framework._support")):
            assert f"## `{module}`" in reference
            assert {name.name for name in node.names} <= set(importlib.import_module(module).__all__)
