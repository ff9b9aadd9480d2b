"""The command `framework`, from files to files."""

import csv
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner

import framework
from framework import Dataset, Sequential, Trainer, costs, layers
from framework.cli import main
from framework.estimators import files
from tests.effort import thorough

FORMATS = Path(__file__).parent / "formats"


def run(line):
    result = CliRunner().invoke(main, line.split() if isinstance(line, str) else line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def untidy(rows=40):
    """Below a title: decimal commas, units, gaps, day-first dates, ids, and a label that looks like a formula."""
    lines = ["Orchard report;;;;", "", "Id;Weight;Colour;Picked;Fruit"]
    for row in range(rows):
        weight, colour, fruit = (f"{70 + row},5 g", "green", "=lime") if row % 2 else (f"{170 + row},5 g", "", "apple")
        lines.append(f"{row};{weight};{colour};{row % 28 + 1}/01/2024;{fruit}")
    return "\r\n".join([*lines, "40;90,5 g;green;1/01/2024;", ";;;;"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fruit.csv").write_text(untidy(), "utf-8-sig")
    return tmp_path


def test_an_untidy_table_goes_to_a_file_and_on_to_predictions_and_onnx():
    report = " ".join(run("fit fruit.csv --target fruit --output net").split())
    for part in ("40 rows", "want of a target: 1", "Id id, not used", "Weight number", "Picked date", "accuracy 1 0.5"):
        assert part in report
    assert "NetClassifier, which opens alone" in run("show net")
    assert "Target: 'Fruit'" in run("show net")

    Path("new.csv").write_text("weight,other\n75.5,1\n")
    assert "It has ['weight', 'other']" in refusal("predict net new.csv --output out.csv")
    Path("new.csv").write_text("picked,colour,weight,id\n2024-01-05,green,75.5,-1\n,,,\n2024-01-06,,180,@a\n")
    assert "column 'id': '@a'" in refusal("predict net new.csv --output out.csv")
    Path("new.csv").write_text("picked,colour,weight,id,by\n2024-01-05,green,75.5,1,-1\n,,,,\n2024-01-06,,180,2,@a\n")
    run("predict net new.csv --output out.csv --probabilities --keep by")
    rows = rows_of("out.csv")
    assert list(rows[0]) == ["by", "Fruit", "Fruit_=lime", "Fruit_apple"]
    assert [(row["by"], row["Fruit"]) for row in rows[::2]] == [("-1", "'=lime"), ("'@a", "apple")]
    shares = [[float(row["Fruit_=lime"]), float(row["Fruit_apple"])] for row in rows]
    np.testing.assert_array_equal(shares, framework.load("net").predict_proba(pd.read_csv("new.csv")))

    run("export net net.onnx")
    inputs = onnxruntime.InferenceSession("net.onnx").get_inputs()
    assert [one.name for one in inputs] == ["Id", "Weight", "Colour", "Picked"]


@thorough
def test_a_regressor_gives_intervals():
    x = np.arange(200) / 10
    pd.DataFrame({"x": x, "-y": 3 * x - 30}).to_parquet("line.parquet")
    assert "RMSE" in run("fit line.parquet --target=-y --output net")
    pd.DataFrame({"x": x}).to_excel("line.xlsx")
    run("predict net line.xlsx --output out.csv --interval 0.8")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out["'-y"], 3 * x - 30, atol=2)
    assert (out["'-y_low"] < out["'-y_high"]).all()


def test_each_class_is_held_out_in_its_share_and_none_wholly():
    classes = np.repeat([0, 1, 2, 3], [4, 1, 50, 25])
    assert np.bincount(classes[files._held_out(classes, 0)], minlength=4).tolist() == [0, 0, 10, 5]


def test_a_trained_model_predicts_and_its_run_shows_its_curves():
    pd.DataFrame({"a": [1, 2], "b\x1b": ["x", "y"], "price": [2.5, 4.5]}).to_parquet("small.parquet")
    model = Sequential([layers.Dense(1)])
    data = Dataset.from_parquet("small.parquet", "price")
    Trainer(model, data, cost=costs.mse, epochs=3, checkpoint="run", progress=False).run()
    model.save("net")
    run("predict net small.parquet --output out.csv")
    np.testing.assert_array_equal(pd.read_csv("out.csv")["price"].astype("float32"), model.predict(data)[:, 0])
    assert "no use for --interval" in refusal("predict net small.parquet --output other.csv --interval 0.5")
    shown = run("show run --plot curves.png")
    assert "train_cost" in shown and "█" in shown and "Dense" in shown and "b\\x1b" in shown
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("target", ["unit_price", ["unit_price", "sold"]])
def test_a_target_is_not_shown_among_the_columns_that_a_model_takes(target):
    Path("small.csv").write_text("unit,sold,unit_price\n1,3,2.5\n2,5,4.5\n")
    Sequential([layers.Dense(1)]).build(Dataset.from_csv("small.csv", target)).save("net")
    _, columns, facts, _ = run("show net").split("\n\n")
    assert "unit " in columns and "unit_price" not in columns and "unit_price" in facts


def test_whole_numbers_are_not_guessed_to_be_classes_or_amounts():
    Path("small.csv").write_text("a,y\n-2,0\n3,1\n")
    Sequential([layers.Dense(1, W=2.0)]).build(Dataset.from_csv("small.csv", "y")).save("net")
    assert "--task classify" in refusal("predict net small.csv -o out.csv")
    for task, wanted in (("classify", ["0", "1"]), ("regress", ["-4.0", "6.0"])):
        run(f"predict net small.csv -o out.csv --task {task}")
        assert [row["y"] for row in rows_of("out.csv")] == wanted


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.safetensors")), ids=lambda path: path.stem)
def test_every_format_is_shown(path):
    assert "values in all" in run(["show", str(path)])


def test_series_are_forecast_and_the_forecaster_goes_on_from_newer_history():
    months = pd.date_range("2020-01", periods=25, freq="QS")
    frame = pd.DataFrame({"shop": "=A", "day": months, "sold": np.resize([3, 8, 5, 1], 25)})
    frame[:24].to_csv("old.csv", index=False, sep=";")
    frame.to_csv("new.csv", index=False)
    run("forecast old.csv --horizon 2 --id shop --time day --target sold --interval 0.8 -o out.csv --save net")
    first, second = rows_of("out.csv")
    assert list(first) == ["shop", "day", "forecast", "0.1", "0.9"]
    assert (first["shop"], first["day"], round(float(second["forecast"]))) == ("'=A", "2026-01-01", 8)
    run("predict net new.csv -o out.csv")
    assert rows_of("out.csv")[0]["day"] == "2026-04-01"
    assert "no ONNX form" in refusal("export net net.onnx")


def refusal(line):
    """The message, once it is known that no file has changed."""
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code != 0
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    return result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit fruit.csv --target price -o net", "no column 'price', which --target names"),
        ("fit fruit.csv --target picked -o net", "neither classes nor single numbers"),
        ("fit fruit.csv --target fruit --task regress -o net", "holds classes"),
        ("fit fruit.csv --target fruit --sheet first -o net", "sheet"),
        ("fit fruit.csv --target fruit --dates picked -o net", "a column and its format"),
        ("fit absent.csv --target fruit -o net", "does not exist"),
        ("fit fruit.csv --target fruit -o absent/net", "folder does not exist"),
        ("fit fruit.csv --target fruit -o ./fruit.csv", "would overwrite the input"),
        ("fit fruit.csv --target fruit -o link.csv", "would overwrite the input"),
        ("fit stray.csv --target fruit -o net", "line 6, column 'Weight': 'heavy' is not a number"),
        ("fit stray.csv --target fruit -o net", "Or use --categorical or --decimal or --drop."),
        ("fit summed.csv --target sold -o net", "--totals"),
        ("fit short.csv --target fruit -o net", "too few rows"),
        ("predict fruit.csv fruit.csv -o out.csv", "not a safetensors file"),
        ("forecast fruit.csv --horizon 2 -o out.csv", "--time ds and --target y"),
        ("forecast fruit.csv --horizon 2 -o out.csv --save out.csv", "two outputs"),
        ("export fruit.csv fruit.csv", "would overwrite the input"),
        ("show .", "holds no checkpoint"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_written(line, message):
    Path("link.csv").hardlink_to("fruit.csv")
    Path("stray.csv").write_text(untidy().replace("172,5 g", "heavy"))
    Path("short.csv").write_text("grams,fruit\n1,a\n2,b\n3,a\n")
    Path("summed.csv").write_text("shop,sold\na,13\nb,29\nc,41\nd,7\nTotal,90\n")
    assert message in refusal(line)


def test_help_answers_without_the_tensor_libraries(start):
    output = start("-X", "importtime", "-m", "framework", "fit", "--help").communicate(timeout=120)[0]
    assert "--target" in output and "click" in output
    assert "jax" not in output and "pytensor" not in output
