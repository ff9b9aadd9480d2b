"""Record published models: PYTENSOR_FLAGS=traceback__limit=0 python -m tests.released.record_published FOLDER"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np

from framework.pretrained import GPT2, Bert, ImagePreparation, ResNet


def main(folder):
    tokens, images = np.array([[1, 2, 3]]), np.linspace(-1, 1, 192, dtype="float32").reshape(1, 8, 8, 3)
    preparation = ImagePreparation((8, 8), mean=(0.5,) * 3, std=(0.5,) * 3)
    inputs = {kind(5, width=4, blocks=1, heads=2, context_length=8): tokens for kind in (GPT2, Bert)}
    inputs[ResNet(2, blocks=(1,), channels=(2,), stem=(2,), gate="eca", preparation=preparation)] = images
    cases = [(model, x, model.predict(x)) for model, x in inputs.items()]
    (folder / "published.pickle.gz").write_bytes(gzip.compress(pickle.dumps(cases), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
