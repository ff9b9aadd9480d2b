"""The Trainer, with its objectives, history and callbacks."""

from framework.errors import NotFiniteError
from framework.trainers.callbacks.logs import CSVLog, JSONLinesLog, TensorBoard
from framework.trainers.callbacks.timing import TimeLimit, ValidateEvery
from framework.trainers.callbacks.watching import EarlyStopping, KeepBest, ReduceOnPlateau
from framework.trainers.comparison import Comparison
from framework.trainers.history import History
from framework.trainers.hooks import Callback
from framework.trainers.many import run_all
from framework.trainers.objective import Objective
from framework.trainers.profiling import Profile
from framework.trainers.rates import RateCurve
from framework.trainers.trainer import Trainer

__all__ = [
    "CSVLog",
    "Callback",
    "Comparison",
    "EarlyStopping",
    "History",
    "JSONLinesLog",
    "KeepBest",
    "NotFiniteError",
    "Objective",
    "Profile",
    "RateCurve",
    "ReduceOnPlateau",
    "TensorBoard",
    "TimeLimit",
    "Trainer",
    "ValidateEvery",
    "run_all",
]
