"""Law 9 for published models: tiny members of each family give what transformers gave for the same folder."""

import numpy as np
import pytensor.tensor.basic
import pytest
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

import framework
from framework.pretrained import load
from tests.effort import if_thorough, thorough
from tests.pretrained import tiny

QUICK = [
    "bert for texts",
    "distilbert for texts",
    "xlm-r for tokens",
    "qwen3",
    "llama with yarn",
    "vit",
    "early resnet",
]


def inputs_of(name):
    kind = tiny.CONFIGS[name]["model_type"]
    if kind in ("vit", "resnet"):
        return [tiny.IMAGES]
    return [tiny.TOKENS, tiny.MASK, tiny.SEGMENTS][: 3 if kind == "bert" else 2 if "bert" in kind else 1]


@pytest.mark.parametrize("name", [*QUICK, *if_thorough(*(name for name in tiny.MEMBERS if name not in QUICK))])
def test_a_member_predicts_as_in_transformers_also_from_its_saved_file(tmp_path, name):
    loaded = load(tiny.write(tmp_path, name))
    loaded.save(tmp_path / "saved.safetensors")
    model = framework.load(tmp_path / "saved.safetensors")
    assert getattr(model, "preparation", None) == getattr(loaded, "preparation", None)
    np.testing.assert_allclose(model.predict(*inputs_of(name)), tiny.recorded(name), atol=1e-4, rtol=1e-4)
    if "id2label" in tiny.CONFIGS[name] and model.head is not None:
        assert model.schema["classes"] == ["poor", "fair", "good"]


@pytest.mark.parametrize("name", ["llama", *if_thorough("qwen2", "qwen3", "llama with llama3")])
def test_a_cache_writes_what_transformers_writes_from_prompts_of_any_length(tmp_path, name):
    greedy = tiny.recorded(f"{name} greedy")
    assert len(np.unique(greedy[:, 6:])) > 1
    short, long = load(tiny.write(tmp_path, name)).generate([greedy[0, :6], greedy[1, :9]], 31, temperature=0, end=[])
    assert (short.tolist(), long.tolist()) == (greedy[0, :37].tolist(), greedy[1].tolist())


@pytest.mark.parametrize("name", tiny.PROCESSORS)
def test_images_are_prepared_as_in_transformers(tmp_path, name):
    photos = load(tiny.write(tmp_path, name), weights=False).preparation.apply([tiny.PHOTO, tiny.PHOTO.swapaxes(0, 1)])
    np.testing.assert_allclose(photos, tiny.recorded(f"{name} photos"), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "context"),
    [
        ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 0}, 5),
        pytest.param("llama with longrope", {}, 32, marks=thorough),
        pytest.param("roberta for texts", {}, 8, marks=thorough),
    ],
)
def test_a_text_past_the_part_of_the_context_that_is_built_is_refused(tmp_path, name, settings, context):
    model = load(tiny.write(tmp_path, name, settings))
    assert model.context_length == context
    with pytest.raises(ValueError, match=f"context of {context} tokens"):
        model.predict(np.full((1, context + 1), 7))


@pytest.mark.parametrize("name", ["bert for texts", "qwen3", "vit"])
def test_no_layer_has_pytensor_infer_shapes_through_the_blocks_before_it(tmp_path, monkeypatch, name):
    """That takes a time that grows exponentially with the depth, which tiny models would not show."""
    infer, reached = pytensor.tensor.basic.infer_static_shape, []

    def noting(shape):
        sizes = [size for size in shape if isinstance(size, Variable)]
        reached.extend(x for x in ancestors(sizes) if isinstance(x, SharedVariable))
        return infer(shape)

    monkeypatch.setattr(pytensor.tensor.basic, "infer_static_shape", noting)
    model = load(tiny.write(tmp_path, name), weights=False).new_head(2)
    model.build(inputs_of(name)[0])
    assert not reached
