"""The workloads in eager PyTorch: fused Adam, channels-last, pooling before ReLU, batches indexed from a tensor."""

import argparse
from typing import Any

import torch
from torch import nn
from workloads import DENSE, WORKLOADS, main


class Recurrent(nn.Module):
    def __init__(self, kind: Any, inputs: int) -> None:
        super().__init__()
        self.rnn, self.out = kind(inputs, 128, batch_first=True), nn.Linear(128, 10)

    def forward(self, x: Any, mask: Any = None) -> Any:
        # Picking each row's last real state is faster than packing the sequences.
        states = self.rnn(x)[0]
        return self.out(states[:, -1] if mask is None else states[torch.arange(len(x)), mask.sum(1).long() - 1])


class Pooled(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.skip = name == "residual"
        if self.skip:
            first, second = (nn.Conv2d(32, 32, 3, padding=1, bias=False) for _ in range(2))
            self.block = nn.Sequential(first, nn.BatchNorm2d(32), nn.ReLU(inplace=True), second, nn.BatchNorm2d(32))
        else:
            self.block = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
        self.out = nn.Linear(32 if self.skip else 64, 10)

    def forward(self, x: Any) -> Any:
        return self.out((x + self.block(x)).relu().mean((2, 3)) if self.skip else self.block(x).mean(1))


def network(name: str) -> nn.Module:
    if name in DENSE:
        sizes = [*WORKLOADS[name].shape, *DENSE[name]]
        hidden = [layer for i, n in enumerate(sizes[1:]) for layer in (nn.Linear(sizes[i], n), nn.ReLU(inplace=True))]
        return nn.Sequential(*hidden, nn.Linear(sizes[-1], 10))
    if name == "cnn":
        stages = [part for io in ((1, 32), (32, 64)) for part in (nn.Conv2d(*io, 5), nn.MaxPool2d(2), nn.ReLU())]
        return nn.Sequential(*stages, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(inplace=True), nn.Linear(128, 10))
    if name == "strided":
        stages = [part for io in ((3, 32), (32, 64)) for part in (nn.Conv2d(*io, 3, 2, 1), nn.ReLU(inplace=True))]
        return nn.Sequential(*stages, nn.Flatten(), nn.Linear(4096, 10))
    if name in ("lstm", "gru"):
        return Recurrent(nn.LSTM if name == "lstm" else nn.GRU, WORKLOADS[name].shape[-1])
    return Pooled(name)


def prepare(name: str, fields: dict[str, Any], options: argparse.Namespace) -> tuple[Any, Any]:
    torch.set_flush_denormal(True)  # as XLA does
    images = fields["x"].ndim == 4
    model = network(name).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    y, inputs = torch.from_numpy(fields["y"]), [torch.from_numpy(v) for key, v in fields.items() if key != "y"]

    def epoch() -> None:
        for rows in torch.randperm(len(y)).split(WORKLOADS[name].batch):
            batch = [field[rows].permute(0, 3, 1, 2) if images else field[rows] for field in inputs]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(*batch), y[rows]).backward()
            optimizer.step()

    def predict(x: Any) -> Any:
        with torch.no_grad():
            return model(torch.from_numpy(x).permute(0, 3, 1, 2) if images else torch.from_numpy(x)).numpy()

    return epoch, predict


if __name__ == "__main__":
    main(prepare)
