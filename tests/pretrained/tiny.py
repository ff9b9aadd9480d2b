"""Tiny members of each family, with weights that follow from their names. `record.py` runs the originals on them."""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers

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

# Members of transformers' families, by the class that saves each.
_ENCODER = _BERT | {"max_position_embeddings": 12}
_DISTIL = {"model_type": "distilbert", "vocab_size": 23, "dim": 8, "n_heads": 2, "n_layers": 1, "hidden_dim": 12}
_ROBERTA = _ENCODER | {"model_type": "roberta", "num_hidden_layers": 1, "type_vocab_size": 1, "pad_token_id": 3}
_LABELS = {"id2label": {"0": "poor", "1": "fair", "2": "good"}}
_LLAMA = {"model_type": "llama", "vocab_size": 23, "hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 1}
_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64}
_VIT = {"model_type": "vit", "image_size": [20, 27], "patch_size": [5, 9], **_BERT, "num_hidden_layers": 1}
_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1], **_LABELS}
_SHORT = {"original_max_position_embeddings": 32}
_SCALINGS = {
    "linear": {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "dynamic": {"rope_scaling": {"rope_type": "dynamic", "factor": 3.0}, "rope_theta": 20},
    "llama3": {
        "rope_theta": 50,
        "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, **_SHORT},
    },
    "yarn": {"rope_parameters": {"rope_type": "yarn", "rope_theta": 30, "factor": 2.0, **_SHORT}},
    "other yarn": {
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 9, "factor": 2.0, "truncate": False, **_SHORT}
        | {"beta_fast": 4, "beta_slow": 2, "mscale": 3.0, "mscale_all_dim": 0.5}
    },
    "longrope": {
        "rope_scaling": {"rope_type": "longrope", "short_factor": [1, 2, 3, 4], "long_factor": [5] * 4, **_SHORT}
    },
}
_SAVED_BY = {
    "bert for texts": ("BertForSequenceClassification", {"model_type": "bert", **_ENCODER, **_LABELS}),
    "bert for tokens": ("BertForTokenClassification", {"model_type": "bert", **_ENCODER, **_LABELS}),
    "bert for answers": ("BertForQuestionAnswering", {"model_type": "bert", **_ENCODER, "hidden_act": "relu"}),
    "distilbert": ("DistilBertForMaskedLM", _DISTIL | {"sinusoidal_pos_embds": True}),
    "distilbert for texts": ("DistilBertForSequenceClassification", _DISTIL | _LABELS),
    "roberta for texts": ("RobertaForSequenceClassification", _ROBERTA | {"num_labels": 1}),
    "xlm-r for tokens": ("XLMRobertaForTokenClassification", _ROBERTA | {"model_type": "xlm-roberta"}),
    "gpt2 for texts": ("GPT2ForSequenceClassification", _GPT2 | {"n_layer": 1, "pad_token_id": 3}),
    "llama": ("LlamaForCausalLM", _LLAMA | {"num_hidden_layers": 2, "attention_bias": True, "mlp_bias": True}),
    "llama for tokens": ("LlamaForTokenClassification", _LLAMA | {"num_key_value_heads": 1}),
    "llama's body": ("LlamaModel", _LLAMA | {"num_key_value_heads": 4, "hidden_act": "gelu"}),
    "qwen2": ("Qwen2ForCausalLM", _LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", _LLAMA | {"model_type": "qwen3", "rms_norm_eps": 0.01}),
    **{f"llama with {kind}": ("LlamaForCausalLM", _LLAMA | settings) for kind, settings in _SCALINGS.items()},
    "vit": ("ViTForImageClassification", _VIT | _LABELS),
    "vit's body": ("ViTModel", _VIT | {"qkv_bias": False, "patch_size": 6}),
    "basic resnet": ("ResNetForImageClassification", _RESNET | {"layer_type": "basic"}),
    "early resnet": ("ResNetModel", _RESNET | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True}),
}
MEMBERS = tuple(_SAVED_BY)
CONFIGS |= {name: config | {"architectures": [kind]} for name, (kind, config) in _SAVED_BY.items()}
PROCESSORS = {
    "vit": {"image_processor_type": "ViTImageProcessor", "size": {"height": 20, "width": 27}, "do_rescale": False},
    "basic resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 20, "crop_pct": 0.74}
    | {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.1], "resample": 1},
}
WORDS = [letter * 2 for letter in "abcdefghijklmnopqrstuvw"]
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


def write(folder, name, settings=None, edit=None, shapes=None):
    """The folder that the original library would save, with some settings changed or its tensors edited."""
    arrays = weights(shapes or json.loads(str(recorded(f"{name} shapes"))))
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name] | (settings or {})))
    safetensors.numpy.save_file(edit(arrays) if edit else arrays, folder / "model.safetensors")
    if name in PROCESSORS:
        (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSORS[name]))
    return folder


def text_of(tokens):
    return " ".join(WORDS[token] for token in tokens)


def with_words(folder, **files):
    """Add a tokenizer that has a word for each token and puts nothing around a text, and JSON files by their stems."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return folder
