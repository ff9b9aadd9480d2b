"""A search over widths, dropout and rates with Optuna, which prunes poor trials through a callback.

Trials that have the same width and dropout share one compiled program, whatever their rates.
"""

import argparse

import optuna
from sklearn.datasets import load_digits

from framework import Dataset, Ensemble, Sequential, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense, Dropout
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.trainers import Callback, Comparison


class Prune(Callback):
    def __init__(self, trial):
        self.trial, self.pruned = trial, False

    def on_epoch_end(self, trainer):
        self.trial.report(trainer.history["valid_accuracy"][-1], trainer.epoch)
        if self.trial.should_prune():
            self.pruned = True
            trainer.stop()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few short trials")
quick = parser.parse_args().quick

x, y = load_digits(return_X_y=True)
train, valid, test = Dataset(x / 16, y).split(256, 261, stratify="y")
finished = {}


def objective(trial):
    width = trial.suggest_categorical("width", [64] if quick else [64, 256])
    drop = trial.suggest_categorical("drop", [0.2] if quick else [0.0, 0.2])
    optimizer = Adam(trial.suggest_float("rate", 1e-4, 1e-1, log=True))
    model, prune = Sequential([Dense(width, "relu"), Dropout(drop), Dense(10)], seed=trial.number), Prune(trial)
    options = {"cost": cross_entropy, "metrics": [accuracy], "epochs": 10 if quick else 30, "progress": False}
    trainer = Trainer(model, train, valid=valid, optimizer=optimizer, callbacks=[prune], **options)
    history = trainer.run()
    if prune.pruned:
        raise optuna.TrialPruned
    finished[f"trial {trial.number}"] = trainer
    return history["valid_accuracy"][-1]


optuna.logging.set_verbosity(optuna.logging.WARNING)
sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(n_warmup_steps=2)
study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
study.optimize(objective, n_trials=12 if quick else 40)

table = Comparison(finished).to_frame().sort_values("best_valid_accuracy", ascending=False)
print(table[["optimizer.0.learning_rate", "best_valid_cost", "best_valid_accuracy"]].head())
print(f"Pruned {len(study.trials) - len(finished)} of {len(study.trials)} trials. The best: {study.best_params}")
ensemble = Ensemble([finished[name].model for name in table.index[:3]], average="probabilities")
print(f"Test accuracy of the three best together: {(ensemble.predict(test).argmax(axis=1) == test['y']).mean():.3f}")
