"""PyTorch's side of pretrained.py: transformers with its cache and fused attention, fused AdamW, channels-last.

ResNet-18 is written out, with timm's weights, because timm needs a torchvision that is built for the same PyTorch.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import transformers
from pretrained_work import CLASSES, MODELS, PROMPT, RATE, Generating, Tuning
from torch import nn

torch.set_flush_denormal(True)  # as XLA does
transformers.logging.disable_progress_bar()


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [] if inputs == width else [nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Any) -> Any:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def resnet18() -> nn.Module:
    parts = OrderedDict(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64))
    parts |= {"pool": nn.MaxPool2d(3, 2, 1), "relu": nn.ReLU()}
    for number, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        parts[f"layer{number}"] = nn.Sequential(Block(inputs, width), Block(width, width))
    model = nn.Sequential(parts | {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)})
    safetensors.torch.load_model(model, huggingface_hub.hf_hub_download(MODELS["resnet18"], "model.safetensors"))
    model.fc = nn.Linear(512, CLASSES)
    return model.to(memory_format=torch.channels_last)


class TextClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(MODELS["minilm"], add_pooling_layer=False)
        self.head = nn.Linear(self.encoder.config.hidden_size, CLASSES)

    def forward(self, x: Any, mask: Any) -> Any:
        states = self.encoder(x, attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def generating(work: Generating) -> Callable[[], Any]:
    model, tokens = transformers.AutoModelForCausalLM.from_pretrained(MODELS[work.model]), torch.tensor(work.tokens())
    model.generation_config.eos_token_id = None  # so that both sides take every step
    options = {"do_sample": True, "top_k": work.top_k} if work.top_k else {}

    @torch.inference_mode()
    def generate() -> Any:
        return model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=work.steps, **options)

    return generate


def first_token() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS["smollm2"])
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS["smollm2"])
    tokenizer.decode(model.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=1)[0])


def tuning(work: Tuning) -> Callable[[], Any]:
    model = (resnet18() if work.model == "resnet18" else TextClassifier()).train()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    *inputs, y = map(torch.from_numpy, work.fields().values())

    def epoch() -> None:
        for rows in torch.randperm(len(y)).split(work.batch):
            batch = [field[rows].permute(0, 3, 1, 2) if field.ndim == 4 else field[rows] for field in inputs]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(*batch), y[rows]).backward()
            optimizer.step()

    return epoch
