"""Estimators for scikit-learn, which take a raw table. Their models use only the library's public names."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError("The estimators need scikit-learn. Install it with: pip install scikit-learn pyarrow")

from framework.estimators.estimators import NetClassifier, NetRegressor
from framework.estimators.files import TableFit, fit_table

__all__ = ["NetClassifier", "NetRegressor", "TableFit", "fit_table"]
