"""How soon Muon and ScheduleFreeAdamW reach the validation cost that a tuned AdamW ends at.

python optimizers.py gpt           # the rates, and the steps to that cost
python optimizers.py gpt --speed   # the time of a step

gpt learns the bytes of Python's help pages, and cnn learns Fashion-MNIST. AdamW and Muon warm up and then follow a
cosine that ends with the run, so each length of run is a run of its own.
"""

import argparse
import functools
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np
from side_framework import body
from workloads import WORKLOADS, median_seconds

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.datasets import fashion_mnist
from framework.layers import Dense
from framework.optimizers import AdamW, Muon, ScheduleFreeAdamW
from framework.schedules import cosine, linear

STEPS = {"gpt": 240, "cnn": 800}  # of AdamW's run
FIRST_RATE = 0.004
LENGTHS = (0.25, 0.375, 0.5, 0.625, 0.75, 1, 1.25, 1.5, 2)  # of the other runs, against AdamW's


@functools.cache
def data(name: str) -> tuple[Dataset, ...]:
    if name == "cnn":
        train, test = fashion_mnist()
        return tuple(Dataset(rows["x"] / np.float32(255), rows["y"]) for rows in (train[:], test[:4000]))
    text = np.frombuffer(" ".join(" ".join(dict.fromkeys(topics.values())).split()).encode(), "uint8").astype(int)
    windows = text[: len(text) // 129 * 129].reshape(-1, 129)
    return Dataset(windows[:, :-1], windows[:, 1:]).split(0.03)


def trainer(name: str, kind: type, rate: float, steps: int) -> Trainer:
    warmup = steps // 10
    schedule = linear(0, rate, warmup) if kind is ScheduleFreeAdamW else cosine(rate, steps, warmup=warmup)
    return Trainer(
        Sequential([*body(name), Dense(WORKLOADS[name].classes)], seed=0),
        data(name)[0],
        cost=cross_entropy,
        optimizer=kind(schedule, weight_decay=0.01, clip_norm=1.0),
        batch_size=WORKLOADS[name].batch,
        max_steps=steps,
        progress=False,
    )


@functools.cache
def valid_cost(name: str, kind: type, rate: float, steps: int) -> float:
    run = trainer(name, kind, rate, steps)
    run.run()
    cost = run.evaluate(data(name)[1])["cost"]
    print(f"  {kind.__name__} at {rate:g} for {steps} steps: {cost:.4f}", flush=True)
    return cost


def best_rate(name: str, kind: type, steps: int) -> float:
    """One that beats both its half and its double."""
    rate = FIRST_RATE
    while (best := min((rate, rate / 2, rate * 2), key=lambda one: valid_cost(name, kind, one, steps))) != rate:
        rate = best
    return rate


def costs_by_length(name: str, kind: type, rate: float, target: float) -> Iterator[tuple[int, float]]:
    half, lengths = STEPS[name] // 2, [int(share * STEPS[name]) for share in LENGTHS]
    if kind is ScheduleFreeAdamW:  # one run serves for all lengths
        run = trainer(name, kind, rate, half)
        for run.max_steps in lengths:
            run.run()
            yield run.step, run.evaluate(data(name)[1])["cost"]
    else:
        least = half if valid_cost(name, kind, rate, half) > target else 0
        yield from ((length, valid_cost(name, kind, rate, length)) for length in lengths if length > least)


def report_steps(name: str) -> None:
    steps = STEPS[name]
    rate = best_rate(name, AdamW, steps)
    target = valid_cost(name, AdamW, rate, steps)
    print(f"AdamW at {rate:g}: {target:.4f} in {steps} steps")
    for kind in (Muon, ScheduleFreeAdamW):
        rate = best_rate(name, kind, steps // 2)
        needed = next((length for length, cost in costs_by_length(name, kind, rate, target) if cost <= target), None)
        print(f"{kind.__name__} at {rate:g}: {needed or f'over {LENGTHS[-1] * steps}'} steps")


def seconds_a_step(name: str, kind: type) -> float:
    steps = STEPS[name] // 16
    run = trainer(name, kind, FIRST_RATE / 4, steps)

    def go_on() -> None:
        run.max_steps = run.step + steps
        run.run()

    return median_seconds(go_on, 0, least=3) / steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=STEPS)
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    if options.speed:
        for kind in (AdamW, Muon, ScheduleFreeAdamW):
            print(f"{kind.__name__}: {1000 * seconds_a_step(options.workload, kind):.1f} ms a step")
    else:
        report_steps(options.workload)
