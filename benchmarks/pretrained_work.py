"""What each side of pretrained.py does. Fine-tuning trains every weight and a new head, with AdamW, in float32."""

from typing import NamedTuple

import numpy as np

MODELS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
CLASSES, RATE = 10, 1e-5
PROMPT = "The old lighthouse stood"


class Generating(NamedTuple):
    """Continuing prompts: greedily, unless there is a `top_k`."""

    rows: int
    prompt: int
    steps: int
    top_k: int | None = None
    model: str = "distilgpt2"
    precision: str = "float32"

    def tokens(self) -> np.ndarray:
        return np.random.default_rng(0).integers(49_000, size=(self.rows, self.prompt))


class Encoding(NamedTuple):
    """MiniLM's hidden states."""

    rows: int
    length: int
    precision: str

    def tokens(self) -> np.ndarray:
        return np.random.default_rng(0).integers(30_000, size=(self.rows, self.length))


class Tuning(NamedTuple):
    model: str
    batch: int
    size: int  # an image's side, or a text's tokens with padding
    steps: int  # in an epoch

    def fields(self) -> dict[str, np.ndarray]:
        rows, rng = self.batch * self.steps, np.random.default_rng(0)
        labels = rng.integers(CLASSES, size=rows)
        if self.model == "resnet18":
            return {"x": rng.standard_normal((rows, self.size, self.size, 3), "float32"), "y": labels}
        mask = np.arange(self.size) < rng.integers(self.size // 2, self.size + 1, size=(rows, 1))
        return {"x": rng.integers(30_000, size=mask.shape), "mask": mask.astype("int32"), "y": labels}


WRITING = {
    f"write-{model}-{precision}": Generating(1, 16, 64, model=model, precision=precision)
    for model in ("distilgpt2", "smollm2")
    for precision in ("float32", "int8")
}
ENCODING = {f"encode-{precision}": Encoding(32, 32, precision) for precision in ("float32", "int8")}
LOADING = {
    f"load-{model}-{precision}": (name, precision)
    for model, name in MODELS.items()
    for precision in ("float32", "bfloat16", "int8")
}
GENERATING = {
    "sampled": Generating(1, 16, 64, top_k=50),
    "batch": Generating(8, 16, 32),
    "long-prompt": Generating(1, 400, 64),
}
TUNING = {
    "resnet18-224": Tuning("resnet18", 16, 224, 2),
    "resnet18-64": Tuning("resnet18", 32, 64, 6),
    "minilm-32": Tuning("minilm", 16, 32, 6),
    "minilm-128": Tuning("minilm", 16, 128, 2),
}
