"""Tiny members of each family, with weights that follow from their names. `record.py` runs the originals on them."""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

RECORDED = Path(__file__).parent / "recorded.npz"
_GPT2 = {"model_type": "gpt2", "vocab_size": 23, "n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 40}
_BERT = {"vocab_size": 23, "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 12}
_TESTED = {"input_size": [3, 20, 20], "crop_pct": 0.8, "interpolation": "bicubic", "mean": [0.4, 0.5, 0.6]}
_SMALL = {"layers": [2, 1, 1, 1], "channels": [16, 16, 16, 32]}
CONFIGS = {
    "gpt2": _GPT2,
    "other gpt2": _GPT2
    | {"activation_function": "relu", "n_inner": 10, "tie_word_embeddings": False, "layer_norm_epsilon": 0.01}
    | {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True},
    "bert": {"model_type": "bert", **_BERT},
    "resnet": {"architecture": "resnet18", "num_classes": 5, "model_args": _SMALL, "pretrained_cfg": _TESTED},
    "other resnet": {
        "architecture": "seresnext26t_32x4d",
        "num_classes": 0,
        "model_args": _SMALL | {"layers": [1, 1, 1, 1], "cardinality": 2, "base_width": 16, "stem_width": 8},
        "pretrained_cfg": _TESTED,
    },
}
VARIANTS = ("ecaresnet26t", "resnetaa34d", "resnetblur18", "resnetrs50", "resnet50_gn")
for _name in VARIANTS:
    _args = {"layers": [1, 1, 1, 1], "channels": [32] * 4, "stem_width": 8}
    CONFIGS[_name] = {"architecture": _name, "num_classes": 5, "model_args": _args}
_INPUTS = np.random.RandomState(0)
TOKENS, IMAGES = _INPUTS.randint(23, size=(2, 6)), _INPUTS.normal(size=(2, 20, 27, 3)).astype("float32")
MASK, SEGMENTS = np.array([[1] * 6, [1] * 4 + [0] * 2]), np.array([[0] * 3 + [1] * 3] * 2)
PHOTO = _INPUTS.randint(256, size=(31, 50, 3)).astype("uint8")
SQUARE = _INPUTS.normal(size=(1, 64, 64, 3)).astype("float32")  # the filters need sizes that halve


def weights(shapes):
    arrays = {}
    for name, shape in shapes.items():
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)
        if name.endswith("running_var"):
            values = 0.5 + values**2
        elif len(shape) == 1:
            values = 0.2 * values + name.endswith("weight")
        arrays[name] = np.asarray(values / np.sqrt(np.prod(shape[1:])), "float32")
    return arrays


def recorded(key):
    with np.load(RECORDED) as arrays:
        return arrays[key]


def write(folder, name, settings=None, edit=None):
    """The folder that the original library would save, with some settings changed or its tensors edited."""
    arrays = weights(json.loads(str(recorded(f"{name} shapes"))))
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name] | (settings or {})))
    safetensors.numpy.save_file(edit(arrays) if edit else arrays, folder / "model.safetensors")
    return folder
