"""The workloads in PyTorch: fused Adam, channels-last, pooling before ReLU, batches indexed from a tensor."""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from workloads import DENSE, MOBILE, RESNET, WORKLOADS, main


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


def normalized(channels: int, filters: int, size: int, stride: int = 1, relu: bool = True, groups: int = 1) -> list:
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(filters), *[nn.ReLU(inplace=True)] * relu]


class BasicBlock(nn.Module):
    def __init__(self, filters: int, stride: int) -> None:
        super().__init__()
        channels = filters // stride
        self.both = nn.Sequential(*normalized(channels, filters, 3, stride), *normalized(filters, filters, 3, 1, False))
        self.shortcut = nn.Sequential(*normalized(channels, filters, 1, stride, False) if stride > 1 else ())

    def forward(self, x: Any) -> Any:
        return self.both(x).add_(self.shortcut(x)).relu_()


def two_convolutions(channels: int, filters: int) -> nn.Module:
    first, second = (nn.Conv2d(n, filters, 3, padding=1) for n in (channels, filters))
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class Level(nn.Module):
    def __init__(self, channels: int, filters: int, levels: int) -> None:
        super().__init__()
        self.first, self.second = two_convolutions(channels, filters), two_convolutions(2 * filters, filters)
        below = Level(filters, 2 * filters, levels - 1) if levels else two_convolutions(filters, 2 * filters)
        self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * filters, filters, 2, 2))

    def forward(self, x: Any) -> Any:
        skip = self.first(x)
        return self.second(torch.cat([skip, self.below(skip)], 1))


class CausalBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.out = nn.Sequential(nn.LayerNorm(192), nn.Linear(192, 3 * 192)), nn.Linear(192, 192)
        self.feed = nn.Sequential(nn.LayerNorm(192), nn.Linear(192, 768), nn.GELU(), nn.Linear(768, 192))

    def forward(self, x: Any) -> Any:
        heads = [part.unflatten(-1, (6, 32)).transpose(1, 2) for part in self.project(x).chunk(3, -1)]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, 192), nn.Parameter(0.1 * torch.randn(128, 192))
        self.rest = nn.Sequential(*(CausalBlock() for _ in range(4)), nn.LayerNorm(192), nn.Linear(192, 256))

    def forward(self, x: Any) -> Any:
        return self.rest(self.tokens(x) + self.positions)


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
    if name == "resnet":
        blocks = [BasicBlock(*block) for block in RESNET]
        return nn.Sequential(*normalized(3, 16, 3), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    if name == "mobile":
        blocks = [[*normalized(n, n, 3, stride, groups=n), *normalized(n, filters, 1)] for n, filters, stride in MOBILE]
        layers = [*normalized(3, 24, 3), *(layer for block in blocks for layer in block)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, 10))
    if name == "unet":
        return nn.Sequential(Level(1, 24, 1), nn.Conv2d(24, 10, 1))
    if name == "embed":
        hidden = [nn.Linear(12 * 48, 64), nn.ReLU(inplace=True)]
        return nn.Sequential(nn.Embedding(100_000, 48), nn.Flatten(), *hidden, nn.Linear(64, 10))
    return GPT() if name == "gpt" else Pooled(name)


def captured(step: Callable[[Any], None], fixed_rows: Any) -> Callable[[Any], None]:
    """The whole step, with the optimizer, as one CUDA graph."""
    warming, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        for _ in range(3):
            step(fixed_rows)
    torch.cuda.current_stream().wait_stream(warming)
    with torch.cuda.graph(graph):
        step(fixed_rows)

    def replay(rows: Any) -> None:
        fixed_rows.copy_(rows)
        graph.replay()

    return replay


def prepare(name: str, fields: dict[str, Any], options: argparse.Namespace) -> tuple[Any, Any]:
    torch.set_flush_denormal(True)  # as XLA does
    images = fields["x"].ndim == 4
    device = torch.device(options.device)
    model = network(name).to(device, memory_format=torch.channels_last)
    is_captured = options.compile and device.type == "cuda"
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True, capturable=is_captured)
    inputs = [torch.from_numpy(values).to(device) for key, values in fields.items() if key != "y"]
    y = torch.from_numpy(fields["y"]).to(device)
    torch.backends.cudnn.benchmark = True

    def logits(*batch: Any) -> Any:
        """With the classes last, which is how they lie in memory."""
        outputs = model(*(field.permute(0, 3, 1, 2) if images else field for field in batch))
        return outputs.permute(0, 2, 3, 1) if outputs.ndim == 4 else outputs

    def cost(labels: Any, *batch: Any) -> Any:
        outputs = logits(*batch)
        if labels.ndim > 1:
            outputs, labels = outputs.flatten(0, -2), labels.flatten()
        return nn.functional.cross_entropy(outputs, labels)

    def step(rows: Any) -> None:
        optimizer.zero_grad()
        cost(y[rows], *(field[rows] for field in inputs)).backward()
        optimizer.step()

    if options.compile:
        cost = torch.compile(cost)
    if is_captured:
        step = captured(step, torch.arange(WORKLOADS[name].batch, device=device))

    def epoch() -> None:
        for rows in torch.randperm(len(y), device=device).split(WORKLOADS[name].batch):
            step(rows)
        if device.type == "cuda":
            torch.cuda.synchronize()

    def predict(*batch: Any) -> Any:
        with torch.no_grad():
            return logits(*map(torch.from_numpy, batch)).numpy()

    model.train(options.measure != "predict")
    return epoch, predict


if __name__ == "__main__":
    main(prepare)
