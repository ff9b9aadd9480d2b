"""Models that are loaded in int8 or bfloat16, beside the same files in float32."""

import json

import numpy as np
import pytest

import framework
from framework import Dataset, Trainer, adapters
from framework.costs import cross_entropy
from framework.engine.programs import store
from framework.layers import quantize
from framework.optimizers import Adam
from framework.pretrained import load
from tests.effort import if_thorough
from tests.pretrained import tiny

# The tiny members, made wide enough to gain: their settings, and the new size for each size of a tensor.
WIDER = {
    "qwen2": (
        {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 128, "head_dim": 32},
        {23: 100, 16: 64, 12: 128, 32: 128},
    ),
    "gpt2": ({"vocab_size": 100, "n_embd": 64}, {23: 100, 8: 64, 24: 192, 32: 256}),
}


def wider(folder, name):
    settings, sizes = WIDER[name]
    shapes = json.loads(str(tiny.recorded(f"{name} shapes")))
    shapes = {tensor: [sizes.get(size, size) for size in shape] for tensor, shape in shapes.items()}
    return tiny.write(folder, name, settings, shapes=shapes)


def values_of(model):
    return {name: variable.get_value() for name, variable in model.named_variables().items()}


@pytest.mark.parametrize("name", WIDER)
@pytest.mark.parametrize(("precision", "share"), [("int8", 0.4), ("bfloat16", 0.6)])
def test_loading_in_fewer_bits_is_quantizing_the_loaded_model(tmp_path, name, precision, share):
    folder = wider(tmp_path, name)
    exact, model = load(folder), load(folder, precision=precision)
    sizes = [sum(value.nbytes for value in values_of(one).values()) for one in (model, exact)]
    assert sizes[0] < share * sizes[1]
    assert model.head.quantized is model.tokens.quantized
    np.testing.assert_equal(values_of(model), values_of(quantize(exact, precision)))


@pytest.mark.parametrize("precision", ["int8", *if_thorough("bfloat16")])
def test_it_predicts_as_in_float32_and_learns_through_adapters(tmp_path, precision):
    folder, x = wider(tmp_path, "qwen2"), tiny.TOKENS
    exact, model = load(folder).predict(x), load(folder, precision=precision)
    before = model.predict(x)
    assert 0 < np.abs(before - exact).max() < 0.05 * np.abs(exact).max()
    programs = len(store.entries)
    np.testing.assert_allclose(model.predict(x[:, :4]), before[:, :4], atol=1e-5)
    assert len(store.entries) == programs  # it is padded to the same length

    adapters.add_adapters(model, ["attention.query.W", model.blocks[0].mlp], rank=4)
    assert sum(name.endswith("adapter.up") for name in model.named_params()) == 4
    Trainer(model, Dataset(x, x + 50), cost=cross_entropy, optimizer=Adam(0.03), epochs=60, progress=False).run()
    after = model.predict(x)
    np.testing.assert_array_equal(after.argmax(axis=2), x + 50)

    adapters.save_adapters(model, tmp_path / "adapters")
    model.save(tmp_path / "whole")
    assert (tmp_path / "adapters").stat().st_size < (tmp_path / "whole").stat().st_size / 2
    again = adapters.load_adapters(load(folder, precision=precision), tmp_path / "adapters")
    for copy in (again, framework.load(tmp_path / "whole")):
        np.testing.assert_allclose(copy.predict(x), after, atol=0.05)  # other padding can move an input by a step
    with pytest.raises(ValueError, match=f"is in {precision}.*unmerged"):
        adapters.merge_adapters(model)
    np.testing.assert_allclose(adapters.remove_adapters(model).predict(x), before, atol=0.05)


def test_an_unknown_precision_is_refused_before_anything_is_fetched():
    with pytest.raises(ValueError, match="'int8', not 'float16'"):
        load("no/such-model", precision="float16")
