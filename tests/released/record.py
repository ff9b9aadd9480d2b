"""Record the installed release: PYTENSOR_FLAGS=traceback__limit=0 python -m tests.released.record FOLDER

Without the flag, a pickled graph would hold the paths of the source files.
"""

import gzip
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytensor

from framework import Trainer
from framework.costs import cross_entropy
from framework.trainers import Callback
from tests.released import programs


class Pause(Callback):
    every = 15

    def on_steps(self, trainer):
        trainer.stop(final=False)


def main(folder):
    folder.mkdir()
    lines = (f"{json.dumps(name)}: {json.dumps(arguments)}" for name, arguments in programs.signatures().items())
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    model, data = programs.Everything(), programs.everything_data()
    (folder / "unbuilt.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
    expected = {f"first/{name}": value for name, value in programs.values(model.build(data)).items()}
    Trainer(model, data, cost=cross_entropy, batch_size=11, epochs=1, progress=False).run()
    model.save(folder / "weights.safetensors")
    expected["output"] = model.load(folder / "weights.safetensors").predict(data)
    (folder / f"with-graph-{pytensor.__version__}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
    del model.last_output
    (folder / "trained.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
    expected["noisy output"] = model.predict(data, training=True)

    holder = pickle.dumps(programs.model_that_holds_its_training())
    (folder / "holder.pickle.gz").write_bytes(gzip.compress(holder, mtime=0))

    with tempfile.TemporaryDirectory() as run:
        paused = programs.trainer(checkpoint=run)
        paused.callbacks.append(Pause())
        paused.run()
        shutil.copy(Path(run, "step-000000015.safetensors"), folder)
    whole = programs.trainer()
    expected |= {f"history/{name}": figures for name, figures in whole.run().items()}
    expected["by step"] = whole.history.by_step["valid_cost"]
    expected |= {f"last/{name}": value for name, value in programs.values(whole.model).items()}
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
