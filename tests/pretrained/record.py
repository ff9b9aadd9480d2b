"""Record what transformers and timm compute for the tiny models: `python -m tests.pretrained.record`."""

import json

import numpy as np
import timm
import torch
import transformers
from PIL import Image

from tests.pretrained import tiny

torch.set_grad_enabled(False)
results = {}
tokens, mask, segments = map(torch.tensor, (tiny.TOKENS, tiny.MASK, tiny.SEGMENTS))
for name, config in tiny.CONFIGS.items():
    if "resnet" in name:
        model = timm.create_model(config["architecture"], num_classes=config["num_classes"], **config["model_args"])
    else:
        kind = transformers.AutoModel if name == "bert" else transformers.AutoModelForCausalLM
        model = kind.from_config(transformers.AutoConfig.for_model(**config))
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    if name == "gpt2":
        del shapes["lm_head.weight"]  # which is tied
    model.eval().load_state_dict({key: torch.tensor(a) for key, a in tiny.weights(shapes).items()}, strict=False)
    results[f"{name} shapes"] = json.dumps(shapes)
    if name in tiny.VARIANTS:
        results[name] = model(torch.tensor(tiny.SQUARE).permute(0, 3, 1, 2))
    elif "resnet" in name:
        images = torch.tensor(tiny.IMAGES).permute(0, 3, 1, 2)
        results[name] = model(images)
        results[f"{name} features"] = model.forward_head(model.forward_features(images), pre_logits=True)
    elif name == "bert":
        results[name] = model(tokens, attention_mask=mask, token_type_ids=segments).last_hidden_state
    else:
        results[name] = model(tokens).logits
        results[f"{name} greedy"] = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=34, do_sample=False
        )
transform = timm.data.create_transform(**tiny.CONFIGS["resnet"]["pretrained_cfg"])
results["photos"] = [
    transform(Image.fromarray(x)).permute(1, 2, 0).numpy() for x in (tiny.PHOTO, tiny.PHOTO.swapaxes(0, 1))
]
np.savez_compressed(tiny.RECORDED, **{key: np.asarray(value) for key, value in results.items()})
