"""The model and the training of examples/fashion_cnn.py in PyTorch, for timing the two as whole processes."""

import gzip
import math
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

FOLDER = Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")
EPOCHS, BATCH, RATE = 10, 110, 2e-3


def read(part):
    images = np.frombuffer(gzip.decompress((FOLDER / f"{part}-images-idx3-ubyte.gz").read_bytes()), "uint8", offset=16)
    labels = np.frombuffer(gzip.decompress((FOLDER / f"{part}-labels-idx1-ubyte.gz").read_bytes()), "uint8", offset=8)
    return torch.tensor(images).view(-1, 28, 28, 1).permute(0, 3, 1, 2) / 255, torch.tensor(labels).long()


def stage(channels, filters, size):
    convolution = nn.Conv2d(channels, filters, size, padding=size // 2, bias=False)
    return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(filters), nn.ReLU()]


@torch.no_grad()
def accuracy(x, y):
    model.eval()
    return (torch.cat([model(part).argmax(1) for part in x.split(BATCH)]) == y).float().mean().item()


def share_of_rate(step):
    warmup = steps // 20
    return (step + 1) / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


torch.manual_seed(0)
torch.set_flush_denormal(True)
x, y = read("train")
valid, train = torch.randperm(len(y)).split([5_000, 55_000])
head = [nn.Flatten(), nn.Dropout(0.3), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
model = nn.Sequential(*stage(1, 32, 5), *stage(32, 64, 3), *head).to(memory_format=torch.channels_last)
optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
steps = EPOCHS * len(train) // BATCH
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
for epoch in range(EPOCHS):
    model.train()
    for rows in train[torch.randperm(len(train))].split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    print(f"Epoch {epoch + 1}: validation accuracy {accuracy(x[valid], y[valid]):.4f}", flush=True)
print(f"Test accuracy: {accuracy(*read('t10k')):.4f}")
