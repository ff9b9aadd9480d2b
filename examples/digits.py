"""Classify scikit-learn's bundled 8 x 8 digits. Nothing is downloaded."""

from sklearn.datasets import load_digits

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense, Dropout
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.schedules import cosine

epochs = 30
x, y = load_digits(return_X_y=True)
train, test = Dataset(x / 16, y).split(0.2, stratify="y")

model = Sequential([Dense(256, "relu"), Dropout(0.2), Dense(10)], seed=0)
optimizer = Adam(cosine(5e-3, epochs * train.batches(32)))
trainer = Trainer(
    model, train, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, batch_size=32, epochs=epochs
)
trainer.run()
print(f"Held-out accuracy: {trainer.evaluate(test)['accuracy']:.4f}")
