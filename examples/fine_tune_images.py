"""Fine-tune ResNet-18 on a folder of images, and compare it with the same network trained from nothing."""

import argparse
from pathlib import Path

from made_up import made_up_images
from PIL import Image

from framework import Dataset, Model, Trainer
from framework.costs import cross_entropy
from framework.datasets import fashion_mnist
from framework.metrics import accuracy
from framework.optimizers import AdamW
from framework.pretrained import ImagePreparation, ResNet, load
from framework.schedules import cosine


class Classifier(Model):
    """Takes pixels from 0 to 255, so that the data stays in bytes."""

    def __init__(self, net):
        super().__init__(seed=0)
        self.net = net

    def forward(self, x):
        return self.net(self.net.preparation.normalize(x))


def write_folder(data, count, folder):
    for index in range(count):
        row = data[index]
        (folder / str(row["y"])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(row["x"][..., 0]).save(folder / str(row["y"]) / f"{index}.png")
    return folder


def trained(net, rate, **options):
    steps = args.epochs * train.batches(32)
    optimizer = AdamW(cosine(rate, steps, warmup=steps // 10), **options)
    model = Classifier(net.new_head(len(data.schema["classes"])))
    trainer = Trainer(
        model, train, cost=cross_entropy, metrics=[accuracy], optimizer=optimizer, batch_size=32, epochs=args.epochs
    )
    trainer.run()
    return model, trainer.evaluate(test)["accuracy"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "folder", nargs="?", type=Path, help="has a subfolder for each class; by default, some of Fashion-MNIST"
)
parser.add_argument("--size", type=int, default=112, help="the side that images are scaled to")
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--quick", action="store_true", help="a tiny untrained network on made-up images")
parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the model and the default images")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

if args.quick:
    data = Dataset.from_images(write_folder(made_up_images()[0], 320, args.out / "bars"), size=(4, 28))
    train, test = data.split(0.5)
    plain = ImagePreparation((4, 28), mean=(0.5,) * 3, std=(0.5,) * 3)
    args.epochs = 40
    model, score = trained(ResNet(0, blocks=[1], channels=[16], stem=[16], preparation=plain), 1e-2)
else:
    folder = args.folder or write_folder(fashion_mnist()[0], 960, args.out / "clothes")
    data = Dataset.from_images(folder, size=(args.size, args.size))
    train, test = data.split(0.5)
    _, score = trained(load("timm/resnet18.a1_in1k", weights=False), 1e-3)
    print(f"Test accuracy from nothing: {score:.4f}")
    model, score = trained(load("timm/resnet18.a1_in1k"), 1e-3, rate_factors={"head": 10})
print(f"Test accuracy after tuning: {score:.4f}")
model.save(args.out / "images.safetensors")
