"""From a CSV file to a saved model, and from that to predictions in a new process.

    python examples/csv_to_predictions.py                       # both steps, on a made-up table
    python examples/csv_to_predictions.py train table.csv species model.safetensors
    python examples/csv_to_predictions.py predict model.safetensors new.csv

The weights file holds all that prediction needs: the column order, the categories, the class names and the means.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

from framework import Dataset, Model, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense, Standardize
from framework.metrics import accuracy
from framework.optimizers import Adam


class Classifier(Model):
    def build(self, x):
        self.standardize, self.hidden = Standardize(), Dense(32, "relu")
        self.out = Dense(len(self.schema["classes"]))

    def forward(self, x):
        return self.out(self.hidden(self.standardize(x)))


def train(table, target, weights, epochs):
    data = Dataset.from_csv(table, target=target, categorical=[target], missing="mean")
    training, valid = data.split(0.2, stratify="y")
    model = Classifier()
    trainer = Trainer(
        model,
        training,
        valid=valid,
        cost=cross_entropy,
        metrics=[accuracy],
        optimizer=Adam(1e-2),
        batch_size=32,
        epochs=epochs,
    )
    print(f"Validation accuracy: {trainer.run()['valid_accuracy'][-1]:.3f}")
    model.save(weights)


def predict(weights, table):
    model = Classifier().load(weights)
    for code in model.predict(Dataset.from_csv(table, like=model)).argmax(axis=1):
        print(model.schema["classes"][code])


def write_tables(folder):
    """A made-up table as a German spreadsheet saves it, and new rows with their columns in another order."""
    rng = np.random.default_rng(0)
    kinds = {"apple": (180, 7.5, "red"), "cherry": (9, 2.2, "red"), "lime": (70, 5.0, "green")}
    lines = ["Harvest of the year", "", "Weight;Width;Colour;Fruit"]
    for fruit in rng.choice(list(kinds), 400):
        weight, width, colour = kinds[fruit]
        line = f"{weight * rng.lognormal(0, 0.2):.1f};{width * rng.lognormal(0, 0.1):.2f};{colour};{fruit}"
        lines.append(line.replace(".", ","))
    (folder / "fruit.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    (folder / "new_fruit.csv").write_text("colour,width,weight\nred,2.1,8\ngreen,5.2,\nred,7.9,200\n")
    return folder / "fruit.csv", folder / "new_fruit.csv"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="train for a few epochs only")
    parser.add_argument("--out", type=Path, default=Path("out"), help="where the made-up tables and their model go")
    steps = parser.add_subparsers(dest="step")
    for step, names in {"train": ["table", "target", "weights"], "predict": ["weights", "table"]}.items():
        arguments = steps.add_parser(step)
        for name in names:
            arguments.add_argument(name)
    args = parser.parse_args()
    epochs = 3 if args.quick else 30
    if args.step == "train":
        train(args.table, args.target, args.weights, epochs)
    elif args.step == "predict":
        predict(args.weights, args.table)
    else:
        args.out.mkdir(parents=True, exist_ok=True)
        (table, new), weights = write_tables(args.out), args.out / "fruit.safetensors"
        train(table, "fruit", weights, epochs)
        print(f"A new process predicts for {new}:", flush=True)
        subprocess.run([sys.executable, __file__, "predict", weights, new], check=True)


if __name__ == "__main__":
    main()
