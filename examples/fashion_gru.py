"""A GRU that reads each Fashion-MNIST image as a sequence of 28 rows."""

import argparse
from pathlib import Path

from made_up import made_up_images

from framework import Model, Trainer
from framework.costs import cross_entropy
from framework.datasets import fashion_mnist
from framework.layers import GRU, Dense, Dropout
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.schedules import cosine


class RowReader(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.gru, self.dropout, self.out = GRU(128), Dropout(0.2), Dense(10)

    def forward(self, x):
        rows = x[..., 0] / 127.5 - 1
        return self.out(self.dropout(self.gru(rows)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a few steps on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for pictures")
args = parser.parse_args()

train, test = made_up_images() if args.quick else fashion_mnist()
train, valid = train.split(len(train) // 12)

epochs, batch_size = 4 if args.quick else 12, 110
steps = epochs * train.batches(batch_size)
optimizer = Adam(cosine(5e-3, steps, warmup=steps // 20), clip_norm=1.0)
trainer = Trainer(
    RowReader(),
    train,
    valid=valid,
    cost=cross_entropy,
    metrics=[accuracy],
    optimizer=optimizer,
    batch_size=batch_size,
    epochs=epochs,
)
history = trainer.run()
print(f"Validation accuracy: {history['valid_accuracy'][-1]:.4f}")
print(f"Test accuracy: {trainer.evaluate(test)['accuracy']:.4f}")

args.out.mkdir(parents=True, exist_ok=True)
history.plot(args.out / "fashion_gru.png")
