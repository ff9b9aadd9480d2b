"""`load`: from a name to a built model with its weights."""

from typing import Any

from framework._support.files import PathLike
from framework.pretrained import bert, gpt2, timm_resnet
from framework.pretrained.files import ModelFiles
from framework.pretrained.settings import Settings
from framework.pretrained.tensors import Tensors

# Each family's module has `built(settings, **options)` and `fill(model, tensors)`.
_BY_MODEL_TYPE = {"bert": bert, "gpt2": gpt2}


def load(
    name: PathLike,
    *,
    revision: str | None = None,
    weights: bool = True,
    seed: int | None = None,
    drop_task_head: bool = False,
) -> Any:
    """Build a published model from its `config.json`, and give it its weights. No code from its files runs.

    Args:
        name: A folder, or else a name on the Hugging Face hub, such as "timm/resnet18.a1_in1k".
        revision: A branch, tag or commit on the hub. By default, the main branch.
        weights: If False, only the configuration is read, and the model starts from random weights.
        seed: As for `Model`.
        drop_task_head: Whether to load a `Bert` or `GPT2` without its head for a task, such as a classifier. Those
            heads are not built, so by default such a model is refused.

    Returns:
        A built `ResNet`, `GPT2` or `Bert`. Its `load_report` lists the tensors that it has no use for.

    >>> from pathlib import Path
    >>> _ = Path("config.json").write_text('{"model_type": "gpt2", "n_embd": 24, "n_layer": 1, "vocab_size": 50}')
    >>> load(".", weights=False).context_length
    1024
    """
    files = ModelFiles(name, revision)
    settings = Settings.read(files.config(), str(name))
    settings.refuse("quantization_config", "auto_map", "pruned_heads")
    family = _family(settings)
    if not weights:
        return family.built(settings, seed=seed)
    model = family.built(settings, seed=seed, W=0.0)  # zeros take no time to draw, and no memory until they are used
    tensors = Tensors(files.weights(), str(name), drop_task_head=drop_task_head)
    family.fill(model, tensors)
    model.load_report = tensors.report(model)
    return model


def _family(settings: Settings) -> Any:
    kind = settings.values.get("model_type") or settings.values.get("architecture")
    if str(kind) in _BY_MODEL_TYPE:
        return _BY_MODEL_TYPE[str(kind)]
    if timm_resnet.is_known(str(settings.values.get("architecture"))):
        return timm_resnet
    if kind is None:
        raise ValueError(f'{settings.source} names no architecture. In a copy, add "model_type": "bert" or "gpt2".')
    raise ValueError(
        f"{settings.source} names the architecture {kind!r}, which cannot be loaded. The families are gpt2, bert, and "
        "timm's ResNets, such as timm/resnet50.a1_in1k. For another, write the model and use "
        "framework.weights.import_weights."
    )
