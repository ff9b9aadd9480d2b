"""`load`: from a name to a built model with its weights."""

from typing import Any

from framework._support.files import PathLike
from framework.layers import quantize
from framework.pretrained.families import config_of
from framework.pretrained.files import ModelFiles
from framework.pretrained.tensors import Tensors


def load(
    name: PathLike,
    *,
    revision: str | None = None,
    weights: bool = True,
    precision: str = "float32",
    seed: int | None = None,
) -> Any:
    """Build a published model from its `config.json`, and give it its weights. No code from its files runs.

    Args:
        name: A folder, or else a name on the Hugging Face hub, such as "timm/resnet18.a1_in1k".
        revision: A branch, tag or commit on the hub. By default, the main branch.
        weights: If False, the model starts from random weights, and none are fetched.
        precision: "bfloat16" or "int8" keeps the large weights so, as `quantize` does. Training then holds them still.
        seed: As for `Model`.

    Returns:
        A built `Bert`, `GPT2`, `Llama`, `ResNet` or `ViT`, with its head, its labels, and its `tokenizer` or
        `preparation`. Its `load_report` lists the tensors that it has no use for.

    >>> from pathlib import Path
    >>> _ = Path("config.json").write_text('{"model_type": "gpt2", "n_embd": 24, "n_layer": 1, "vocab_size": 50}')
    >>> load(".", weights=False).context_length
    1024
    """
    if precision not in ("float32", "bfloat16", "int8"):
        raise ValueError(f"load: precision is 'float32', 'bfloat16' or 'int8', not {precision!r}.")
    files = ModelFiles(name, revision)
    config = config_of(files)
    if not weights:
        return quantize(config.model(files, seed=seed), precision)
    model = config.model(files, seed=seed, W=0.0)  # zeros take no time to draw, and no memory until they are used
    tensors = Tensors(files.weights(config.transformers_weights), files.name, precision)
    config.fill(model, tensors)
    model.load_report = tensors.finish(model)
    model.pretrained_params = model.delicate_params
    return model
