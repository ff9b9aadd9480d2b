"""The benchmark's workloads, and the measurements that every library's side takes in the same way.

Each is a classifier, trained with cross-entropy and Adam at 1e-3 in float32 on shuffled data in memory.
"""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    shape: tuple[int, ...]
    batch: int
    steps: int  # in an epoch
    gflop: float  # of matrix products in a step, forward and backward
    model: str
    classes: int = 10
    labels: tuple[int, ...] = ()  # the shape of one row's labels
    vocabulary: int | None = None  # for inputs that are tokens


WORKLOADS = {
    "tiny": Workload((20,), 32, 1000, 0.0011, "dense 64, 64, 10"),
    "small": Workload((784,), 32, 500, 0.013, "dense 128, 10"),
    "mlp": Workload((784,), 128, 100, 0.41, "dense 512, 512, 10"),
    "cnn": Workload((28, 28, 1), 64, 30, 1.43, "conv 32 5x5, pool 2, conv 64 5x5, pool 2, dense 128, 10"),
    "lstm": Workload((28, 28), 64, 40, 0.81, "LSTM 128, last state, dense 10"),
    "residual": Workload(
        (16, 16, 32), 32, 30, 0.75, "two same-padded 3x3 conv 32 with batch norm, skip, mean, dense 10"
    ),
    "strided": Workload((32, 32, 3), 64, 50, 0.53, "conv 32 and conv 64, both 3x3 with stride 2, dense 10"),
    "gru": Workload((100, 32), 32, 20, 1.10, "masked GRU 128, last real state, dense 10"),
    "transformer": Workload(
        (32, 64), 32, 50, 0.32, "attention with 4 heads, dense 256, 64, layer norms, mean, dense 10"
    ),
    "resnet": Workload((32, 32, 3), 64, 8, 15.6, "ResNet-20, with batch norm"),
    "mobile": Workload((48, 48, 3), 16, 25, 0.91, "conv 24, five depthwise-separable blocks with batch norm, mean"),
    "unet": Workload((48, 48, 1), 8, 12, 6.3, "two levels of 24 and 48 channels and a bottom of 96", 10, (48, 48)),
    "gpt": Workload((128,), 8, 8, 12.4, "four pre-norm causal blocks: width 192, 6 heads, GELU", 256, (128,), 256),
    "embed": Workload((12,), 512, 100, 0.12, "embedding 48, flatten, dense 64, 10", vocabulary=100_000),
}
RESNET = [(16, 1)] * 3 + [(32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1)]  # each block's filters and stride
MOBILE = [(24, 48, 2), (48, 96, 2), (96, 96, 1), (96, 192, 2), (192, 192, 1)]  # its channels, filters and stride
GPT_BLOCKS = int(os.environ.get("BENCHMARK_BLOCKS", "4"))  # starts.py also times deeper ones
DENSE = {"tiny": (64, 64), "small": (128,), "mlp": (512, 512)}


def data(name: str, scale: float = 1) -> dict[str, np.ndarray]:
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    rows = workload.batch * max(round(workload.steps * scale), 1)
    shape = (rows, *workload.shape)
    x = rng.integers(workload.vocabulary, size=shape) if workload.vocabulary else rng.standard_normal(shape, "float32")
    fields = {"x": x, "y": rng.integers(workload.classes, size=(rows, *workload.labels))}
    if name == "gru":
        fields["mask"] = (np.arange(100) < rng.integers(50, 101, size=(rows, 1))).astype("float32")
    return fields


def median_seconds(work: Callable[[], Any], budget: float, least: int = 2) -> float:
    """The median time of `work`, after one run to warm up."""
    work()
    times: list[float] = []
    while len(times) < least or sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(prepare: Callable[[str, dict[str, np.ndarray], argparse.Namespace], tuple[Callable[[], Any], Any]]) -> None:
    """Measure one thing and print it as JSON. `prepare` gives a function for an epoch and one that predicts."""
    parser = argparse.ArgumentParser()
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--measure", choices=["step", "start", "predict"], default="step")
    parser.add_argument("--scale", type=float, default=1, help="of the number of rows")
    parser.add_argument("--steps-per-execution", type=int, default=1, help="for Keras")
    parser.add_argument("--device", default="cpu", help="for PyTorch")
    parser.add_argument("--compile", action="store_true", help="for PyTorch: with CUDA graphs, on a GPU")
    parser.add_argument("--rows-only", action="store_true", help="for this library's optimizer")
    parser.add_argument("--rows", type=int, nargs="+", default=[1], help="to predict")
    options = parser.parse_args()
    fields = data(options.workload, 0 if options.measure == "start" else options.scale)
    epoch, predict = prepare(options.workload, fields, options)
    if options.measure == "predict":
        print(json.dumps({rows: _seconds_to_predict(predict, fields, rows) for rows in options.rows}))
        return
    if options.measure == "start":
        epoch()
        seconds = time.time() - float(os.environ["BENCHMARK_STARTED"])
    else:
        seconds = median_seconds(epoch, 1.0) * WORKLOADS[options.workload].batch / len(fields["y"])
    print(json.dumps({"seconds": seconds, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


def _seconds_to_predict(predict: Callable[..., Any], fields: dict[str, np.ndarray], rows: int) -> float:
    inputs = [np.resize(x, (rows, *x.shape[1:])) for key, x in fields.items() if key != "y"]
    return median_seconds(lambda: predict(*inputs), 0.3)
