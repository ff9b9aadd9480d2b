"""One whole job in one library: job.py SIDE JOB. It prints the accuracy reached. jobs.py times the process."""

import sys
from typing import Any

import numpy as np

RATE = 1e-3


def data(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten classes that a linear map of 30 features decides."""
    rng = np.random.default_rng(0)
    projection, x = rng.standard_normal((30, 10)), rng.standard_normal((rows, 30), "float32")
    return x, (x @ projection).argmax(axis=1)


def framework_fit(x: np.ndarray, y: np.ndarray, rate: float, batch_size: int, epochs: int, by_call: bool) -> Any:
    from framework import Dataset, Sequential, Trainer
    from framework.costs import cross_entropy
    from framework.layers import Dense
    from framework.optimizers import Adam

    model = Sequential([Dense(64, "relu"), Dense(64, "relu"), Dense(10)])
    options: dict[str, Any] = {"batch_size": batch_size, "epochs": epochs, "progress": False}
    trainer = Trainer(model, Dataset(x, y), cost=cross_entropy, optimizer=Adam(rate), **options)
    for _ in range(epochs * by_call):
        trainer.training(x, y)
    if not by_call:
        trainer.run()
    return model.predict(x).argmax(axis=1)


def torch_fit(x: np.ndarray, y: np.ndarray, rate: float, batch_size: int, epochs: int, by_call: bool) -> Any:
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    inputs, labels = torch.from_numpy(x), torch.from_numpy(y)
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(batch_size) if batch_size < len(y) else [slice(None)]:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        return model(inputs).argmax(dim=1).numpy()


def sklearn_fit(x: np.ndarray, y: np.ndarray, rate: float, batch_size: int, epochs: int, by_call: bool) -> Any:
    import warnings

    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")  # that it has not converged
    options = {"batch_size": batch_size, "max_iter": epochs, "n_iter_no_change": epochs, "random_state": 0}
    return MLPClassifier((64, 64), learning_rate_init=rate, alpha=0, **options).fit(x, y).predict(x)


# Each fit's rows, rate, batch size and epochs.
JOBS = {
    "one": [(1400, RATE, 32, 30)],
    "search": [(1399 + index % 2, RATE * 1.1**index, 32, 30) for index in range(20)],
    "epochs": [(200, RATE, 200, 10_000)],
    "calls": [(32, RATE, 32, 10_000)],
}
SIDES = {"framework": framework_fit, "torch": torch_fit, "sklearn": sklearn_fit}

if __name__ == "__main__":
    side, job = sys.argv[1:]
    accuracies = []
    for rows, *settings in JOBS[job]:
        x, y = data(rows)
        accuracies.append(np.mean(SIDES[side](x, y, *settings, job == "calls") == y))
    print(np.mean(accuracies))
