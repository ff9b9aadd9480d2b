"""The time that L-BFGS takes on Burgers' equation, against torch.optim.LBFGS from the same weights and points.

PyTorch takes a fixed number of iterations. Ours then trains until its error is no larger, with an empty program cache.
Its time includes building and compiling. Neither side's includes imports, or measuring the error.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
os.environ["FRAMEWORK_CACHE"] = "0"

from burgers import SHARP, Solution, points, relative_error

from framework import Trainer
from framework.engine.programs import store
from framework.optimizers import LBFGS


def in_torch(model, data, iterations, history):
    params = [torch.tensor(param.get_value(), requires_grad=True) for param in model.params]
    x, edge_x, edge_y = (torch.tensor(data[name]) for name in ("x", "edge_x", "edge_y"))
    x.requires_grad_()

    def net(hidden):
        for W, b in zip(params[:-2:2], params[1:-2:2], strict=True):
            hidden = torch.addmm(b, hidden, W).tanh()
        return torch.addmm(params[-1], hidden, params[-2])

    def closure():
        optimizer.zero_grad()
        u = net(x)[:, 0]
        u_x, u_t = torch.autograd.grad(u.sum(), x, create_graph=True)[0].unbind(1)
        u_xx = torch.autograd.grad(u_x.sum(), x, create_graph=True)[0][:, 0]
        cost = (u_t + u * u_x - SHARP * u_xx).square().mean() + (net(edge_x)[:, 0] - edge_y).square().mean()
        cost.backward(inputs=params)
        return cost

    optimizer = torch.optim.LBFGS(
        params, max_iter=iterations, history_size=history, line_search_fn="strong_wolfe", tolerance_change=0
    )
    started = time.perf_counter()
    optimizer.step(closure)
    seconds = time.perf_counter() - started
    error = relative_error(lambda grid: net(torch.tensor(grid)).detach().numpy(), SHARP)
    return optimizer.state[params[0]]["n_iter"], seconds, error


def in_framework(model, data, goal, iterations, history):
    store.entries.clear()
    trainer = Trainer(model, data, optimizer=LBFGS(history=history), batch_size=len(data), progress=False)
    seconds = 0.0
    for trainer.epochs in range(300, 2 * iterations + 1, 50):
        started = time.perf_counter()
        trainer.run()
        seconds += time.perf_counter() - started
        error = relative_error(model.predict, SHARP)
        if error <= goal or trainer.optimizer.converged:
            break
    return trainer.step, seconds, error


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--iterations", type=int, default=3000)
parser.add_argument("--points", type=int, default=5000)
parser.add_argument("--history", type=int, default=500, help="as in the example")
parser.add_argument("--torch-history", type=int, default=100, help="its default")
args = parser.parse_args()

for seed in args.seeds:
    data = points(args.points, seed)
    model = Solution(SHARP, seed=seed).build(data["x"])
    theirs = in_torch(model, data, args.iterations, args.torch_history)
    ours = in_framework(model, data, theirs[2], args.iterations, args.history)
    for side, (steps, seconds, error) in (("PyTorch", theirs), ("framework", ours)):
        print(f"seed {seed}  {side:<9}  {steps:>5} iterations  {seconds:5.1f} s  error {error:.4f}", flush=True)
