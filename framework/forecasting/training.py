"""Training on windows that are drawn at random: first without the end of each series, to calibrate on, then with."""

from collections.abc import Iterator

import numpy as np

from framework import Dataset, Model, Trainer
from framework.forecasting.intermittent import is_intermittent
from framework.forecasting.panel import runs
from framework.forecasting.quantiles import Calibration, calibrated
from framework.forecasting.windows import Scaled, Windows
from framework.optimizers import AdamW
from framework.schedules import cosine

_BATCH = 256
_PASSES = 4  # Over the windows, within the limits below.
_LEAST_STEPS = 100
_MOST_STEPS = 2000
_USUAL_LOOKBACK = 256  # Longer windows cost more to prepare, and get fewer steps.
_BUFFER = 64e6  # Bytes of batches that are made ahead.
_RATE = 2e-3
_DECAY = 0.1
_BEFORE_CALIBRATING = 0.5  # Of the steps.
# Horizons to hold out, if the series are long enough.
_HELD_OF_EACH = 2
_HELD_IN_ALL = 50
_MOST_HELD = 0.3  # Of a series.
_MOST_HELD_TARGETS = 200_000  # In all the windows that are scored.


def usual_steps(observations: int, lookback: int) -> int:
    most = _MOST_STEPS * min(_USUAL_LOOKBACK / lookback, 1)
    return int(max(min(_PASSES * observations / _BATCH, most), _LEAST_STEPS))


def train(model: Model, windows: Windows, steps: int, seed: int, trust: float | None) -> Calibration:
    """Train the model in place. `trust` is as for `calibrated`."""
    lengths = windows.panel.lengths
    horizon = windows.shape.horizon
    wanted = horizon * max(_HELD_IN_ALL / len(lengths), _HELD_OF_EACH)
    held = np.minimum(wanted, _MOST_HELD * lengths).astype(int)
    first_steps = max(int(_BEFORE_CALIBRATING * steps), 1)

    optimizer = AdamW(cosine(_RATE, steps, warmup=steps // 20), weight_decay=_DECAY, clip_norm=1.0)
    earlier = _drawn(windows, lengths - held, first_steps, [seed, 0])
    trainer = Trainer(model, earlier, optimizer=optimizer, epochs=1, progress=False)
    trainer.run()
    calibration = _calibration(model, windows, held, seed, trust)
    trainer.train = _drawn(windows, lengths, steps - first_steps, [seed, 1])
    trainer.epochs = 2
    trainer.run()
    return calibration


def predicted(model: Model, windows: Windows, series: np.ndarray, steps: np.ndarray) -> Iterator[Scaled]:
    """These windows, some at a time, with the model's "outputs" among their fields."""
    for start in range(0, len(series), windows.at_once):
        piece = slice(start, start + windows.at_once)
        scaled = windows.take(series[piece], steps[piece])
        # Every batch is filled up to one size, so that one compiled program serves all.
        size = len(scaled.level)
        rows = np.arange(size + -size % _BATCH) % size
        inputs = {name: values[rows] for name, values in scaled.fields.items() if name not in ("y", "weights")}
        scaled.fields["outputs"] = model.predict(inputs, batch_size=_BATCH)[:size]
        yield scaled


def _drawn(windows: Windows, lengths: np.ndarray, batches: int, seed: list[int]) -> Dataset:
    """A stream of windows that see only so many steps of each series."""
    # A long series has more to teach than a short one, but each has one forecast to be judged by.
    shares = np.sqrt(lengths - 1)
    ahead = np.arange(windows.shape.horizon)
    at_once = windows.at_once // _BATCH

    def stream() -> Iterator[dict[str, np.ndarray]]:
        rng = np.random.default_rng(seed)
        for done in range(0, batches, at_once):
            size = min(at_once, batches - done) * _BATCH
            series = rng.choice(len(lengths), size, p=shares / shares.sum())
            # Late origins are likelier: they are more like the one to come.
            steps = 1 + (np.sqrt(rng.random(size)) * (lengths[series] - 1)).astype(int)
            fields = windows.take(series, steps).fields
            fields["weights"] *= ahead < (lengths[series] - steps)[:, None]
            for start in range(0, size, _BATCH):
                yield {name: values[start : start + _BATCH] for name, values in fields.items()}

    return Dataset.from_stream(stream, repeatable=True, mem_size=_BUFFER)


def _calibration(model: Model, windows: Windows, held: np.ndarray, seed: int, trust: float | None) -> Calibration:
    """From the windows whose origins are among the last `held` steps of their series."""
    horizon = windows.shape.horizon
    series = np.repeat(np.arange(len(held)), held)
    steps = runs(windows.panel.lengths - held, held)
    chosen = np.random.default_rng(seed).permutation(len(series))[: max(_MOST_HELD_TARGETS // horizon, _BATCH)]
    pieces = [
        scaled.fields | {"has_two_sides": ~is_intermittent(scaled)[:, None] * np.ones(horizon, bool)}
        for scaled in predicted(model, windows, series[chosen], steps[chosen])
    ]
    outputs, baseline, y, weights, has_two_sides = (
        np.concatenate([fields[name] for fields in pieces] or [np.zeros((0, horizon))])
        for name in ("outputs", "baseline", "y", "weights", "has_two_sides")
    )
    return calibrated(outputs, baseline, y, weights, has_two_sides, held.sum() / horizon, trust)
