"""Each example runs, and its model learns."""

import re
from pathlib import Path

import pytest

from tests.effort import if_thorough

EXAMPLES = Path(__file__).parent.parent / "examples"

# The words before a figure that the example prints, and the range that the figure must lie in.
# With ten classes, chance is an accuracy of 0.1. On the made-up images, an untrained decoder costs 543 nats.
LEARNED = {
    "burgers": ("Relative error:", 0, 0.03),  # of the exact solution's size
    "deep_belief_net": ("Test accuracy:", 0.8, 1),
    "character_model": ("Bits a character:", 0, 0.5),  # guessing among its 17 costs 4.1
    "chat": ("Perplexity of the replies:", 1, 1.2),  # guessing gives about 20
    "conv_autoencoder": ("per test pixel:", 0, 0.05),  # the mean image gives 0.096
    "csv_to_predictions": ("Validation accuracy:", 0.95, 1),  # three classes
    "denoising_autoencoders": ("pretrained:", 0.9, 1),
    "diffusion": ("of a centre:", 0.4, 1),  # the points that it starts from give 0.05
    "digits": ("Held-out accuracy:", 0.96, 1),
    "draw": ("'cost':", 0, 350),
    "fashion_cnn": ("Test accuracy:", 0.7, 1),
    "fashion_gru": ("Test accuracy:", 0.9, 1),
    "fashion_mlp": ("Test accuracy:", 0.9, 1),
    "fine_tune_images": ("after tuning:", 0.8, 1),
    "fine_tune_text": ("Test accuracy:", 0.9, 1),  # five classes
    "forecast_sales": ("seasonal naive's:", 0, 0.8),
    "gan": ("nearest real image:", 0, 0.6),  # an untrained generator gives 0.84
    "graph_network": ("Test accuracy:", 0.9, 1),  # 0.58 have a path
    "larger_than_memory": ("Validation accuracy:", 0.85, 1),
    "neural_ode": ("Test error:", 0, 0.15),  # standing still gives 0.9
    "optuna_search": ("three best together:", 0.93, 1),
    "search": ("right passages:", 0.6, 1),  # of six
    "per_example_gradients": ("largest gradients:", 0.6, 1),  # chance is 0.03
    "seq2seq": ("each next letter:", 0.4, 1),  # 0.12 over the first epoch
    "table_to_onnx": ("Cross-validated accuracy:", 0.8, 1),  # two classes; it checks serve_onnx.py itself
    "theano_lenet": ("test error", 0, 10),  # in per cent
    "theano_logistic_regression": ("test error", 0, 10),
    "vae": ("'cost':", 0, 350),
}
SCRIPTS = {path.stem for path in EXAMPLES.glob("*.py")} - {"made_up", "serve_onnx"}
SLOWEST = {
    "chat",
    "denoising_autoencoders",
    "diffusion",
    "draw",
    "gan",
    "graph_network",
    "per_example_gradients",
    "seq2seq",
}


@pytest.mark.parametrize("name", [*sorted(SCRIPTS - SLOWEST), *if_thorough(*sorted(SLOWEST))])
def test_each_example_learns(name, run_script, monkeypatch):
    words, least, most = LEARNED[name]
    monkeypatch.syspath_prepend(EXAMPLES)  # as under `python examples/NAME.py`
    output = run_script(EXAMPLES / f"{name}.py", "--quick")
    assert not re.search(r"\bnan\b", output), output
    assert least <= float(re.search(rf"{words} ([\d.]+)", output)[1]) <= most, output
    if name == "csv_to_predictions":
        assert re.findall(r"^[a-z]+$", output, re.MULTILINE) == ["cherry", "lime", "apple"]
