"""Record what a library computes for the tiny models: `python -m tests.pretrained.record transformers`, or `timm`."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from PIL import Image

from tests.pretrained import tiny

PHOTOS = [Image.fromarray(photo) for photo in (tiny.PHOTO, tiny.PHOTO.swapaxes(0, 1))]
IMAGES = torch.tensor(tiny.IMAGES).permute(0, 3, 1, 2)


def of_timm():
    import timm

    for name, config in tiny.CONFIGS.items():
        if "architecture" not in config:
            continue
        model = timm.create_model(config["architecture"], num_classes=config["num_classes"], **config["model_args"])
        shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
        model.eval().load_state_dict({key: torch.tensor(a) for key, a in tiny.weights(shapes).items()})
        yield f"{name} shapes", json.dumps(shapes)
        if name in tiny.VARIANTS:
            yield name, model(torch.tensor(tiny.SQUARE).permute(0, 3, 1, 2))
        else:
            yield name, model(IMAGES)
            yield f"{name} features", model.forward_head(model.forward_features(IMAGES), pre_logits=True)
    transform = timm.data.create_transform(**tiny.CONFIGS["resnet"]["pretrained_cfg"])
    yield "photos", [transform(photo).permute(1, 2, 0).numpy() for photo in PHOTOS]


def of_transformers():
    import transformers

    tokens, mask, segments = map(torch.tensor, (tiny.TOKENS, tiny.MASK, tiny.SEGMENTS))
    for name, config in tiny.CONFIGS.items():
        if "model_type" not in config:
            continue
        [kind] = config.get("architectures", ["BertModel" if name == "bert" else "GPT2LMHeadModel"])
        folder = Path(tempfile.mkdtemp())
        (folder / "config.json").write_text(json.dumps(config))
        getattr(transformers, kind)(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
        shapes = {key: array.shape for key, array in safetensors.numpy.load_file(folder / "model.safetensors").items()}
        yield f"{name} shapes", json.dumps(shapes)
        model = getattr(transformers, kind).from_pretrained(tiny.write(folder, name, shapes=shapes))
        if kind == "ViTModel":
            yield name, model(IMAGES).last_hidden_state[:, 0]
        elif kind == "ResNetModel":
            yield name, model(IMAGES).pooler_output[..., 0, 0]
        elif kind.endswith("ImageClassification"):
            yield name, model(IMAGES).logits
        elif kind.startswith("Bert"):
            output = model(tokens, attention_mask=mask, token_type_ids=segments)
            yield name, torch.stack(output[:2], dim=-1) if kind.endswith("Answering") else output[0]
        elif "bert" in config["model_type"]:
            yield name, (model.base_model if kind.endswith("MaskedLM") else model)(tokens, attention_mask=mask)[0]
        else:
            yield name, model(tokens)[0]
        if model.can_generate():
            options = {"max_new_tokens": 34, "do_sample": False, "eos_token_id": None}
            yield f"{name} greedy", model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
        if name in tiny.PROCESSORS:
            kind = transformers.ViTImageProcessorPil if name == "vit" else transformers.ConvNextImageProcessorPil
            yield f"{name} photos", np.moveaxis(kind.from_pretrained(folder)(PHOTOS)["pixel_values"], 1, -1)


torch.set_grad_enabled(False)
results = dict(np.load(tiny.RECORDED))
results.update({"timm": of_timm, "transformers": of_transformers}[sys.argv[1]]())
np.savez_compressed(tiny.RECORDED, **{key: np.asarray(value) for key, value in results.items()})
