"""The CPU runtimes' side of pretrained.py: CTranslate2 writes, and ONNX Runtime encodes, each on all cores."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from pretrained_work import MODELS, Encoding, Generating

_ONNX_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}


def generating(work: Generating) -> Callable[[], Any]:
    import ctranslate2
    import tokenizers

    name, folder = MODELS[work.model], Path(tempfile.gettempdir(), f"ctranslate2-{work.model}")
    if not folder.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(folder))
    generator = ctranslate2.Generator(str(folder), compute_type=work.precision, intra_threads=os.cpu_count())
    tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    prompts = [[tokenizer.id_to_token(token) for token in row] for row in work.tokens()]
    # Leaving the prompt out of the result lets CTranslate2 read it in one pass.
    options = {"min_length": work.steps, "max_length": work.steps, "include_prompt_in_result": False}

    def generate() -> None:
        for result in generator.generate_batch(prompts, **options):
            assert len(result.sequences_ids[0]) == work.steps

    return generate


def encoding(work: Encoding) -> Callable[[], Any]:
    import onnxruntime

    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", _ONNX_FILES[work.precision])
    session, tokens = onnxruntime.InferenceSession(path), work.tokens()
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return lambda: session.run(None, inputs)
