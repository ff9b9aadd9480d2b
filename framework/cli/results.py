"""What a model, an estimator or a forecaster gives for a table, as named columns."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework import Model
from framework.datasets import has_numeric_target, read_rows, table_schema

Columns = dict[str, Sequence[Any]]


def predictions(
    predictor: Any,
    table: Path,
    *,
    probabilities: bool,
    interval: float | None = None,
    keep: Sequence[str] = (),
    text: str | None = None,
    task: str | None = None,
    future: Path | None = None,
    **options: Any,
) -> Columns:
    """A row for each row of the table. `options` are for its reader."""
    if hasattr(predictor, "backtest"):
        _refuse_unless(
            not (probabilities or keep or text or task), predictor, "--probabilities, --keep, --text or --task"
        )
        return forecasts(predictor, table, future, interval, options)
    schema = _schema_of(predictor)
    classes = getattr(predictor, "classes_", schema.get("classes"))
    reads_text = getattr(predictor, "tokenizer", None) is not None
    _refuse_unless(future is None, predictor, "--future")
    _refuse_unless(task is None or isinstance(predictor, Model), predictor, "--task")
    _refuse_unless(text is None or reads_text, predictor, "--text")
    _refuse_unless(interval is None or hasattr(predictor, "predict_interval"), predictor, "--interval")
    _refuse_unless(not probabilities or hasattr(predictor, "predict_proba"), predictor, "--probabilities")
    if text is None and table_schema(schema) is None:
        advice = "Name the column to read by --text." if reads_text else "Train it on a frame or a file."
        raise ValueError(f"This {type(predictor).__name__} was not trained on named columns. {advice}")

    rows = read_rows(table, None if text else table_schema(schema), [*keep, *filter(None, [text])], **options)
    inputs = rows.words(rows.require(text, "text")) if text else rows
    gives_labels = isinstance(predictor, Model) and _classifies(schema, "classify" if probabilities else task)
    values = predictor.predict_labels(inputs) if gives_labels else predictor.predict(inputs)
    if not isinstance(values, np.ndarray) or len(values) != len(rows):
        raise ValueError(f"This {type(predictor).__name__} does not give one array with a row for each row.")

    targets = getattr(predictor, "target_names_", None) or schema.get("target") or "prediction"
    names = _names([targets] if isinstance(targets, str) else targets, values[:1].size)
    kept = [rows.require(name, "keep") for name in keep]
    columns = [(name, rows.words(name)) for name in kept]
    columns += zip(names, values.reshape(len(rows), -1).T, strict=True)
    if probabilities:
        shares = predictor.predict_proba(inputs).T
        labels = range(len(shares)) if classes is None else classes
        own = [f"{name}_probability" for name in names] if names[1:] else [f"{names[0]}_{label}" for label in labels]
        columns += zip(own, shares, strict=True)
    if interval:
        ends = predictor.predict_interval(inputs, interval).reshape(len(rows), -1).T
        columns += zip([f"{name}_{end}" for name in names for end in ("low", "high")], ends, strict=True)
    if len(dict(columns)) < len(columns):
        raise ValueError(f"Two columns would have one name: {[name for name, _ in columns]}. Change --keep.")
    return dict(columns)


def forecasts(
    forecaster: Any, history: Path | None, future: Path | None, interval: float | None, options: dict[str, Any]
) -> Columns:
    """A row for each series and step."""
    import narwhals

    levels = [(1 - interval) / 2, (1 + interval) / 2] if interval else []
    frame = narwhals.from_native(forecaster.predict(history, future=future, quantiles=levels, **options))
    return {name: _as_dates(values) for name, values in frame.to_arrow().select(frame.columns).to_pydict().items()}


def export_onnx(predictor: Any, path: Path) -> None:
    if isinstance(predictor, Model):
        schema = _schema_of(predictor)
        predictor.export_onnx(path, raw_columns=table_schema(schema) is not None, labels="classes" in schema)
    elif hasattr(predictor, "export_onnx"):
        predictor.export_onnx(path)
    else:
        raise ValueError(f"A {type(predictor).__name__} has no ONNX form. Hand over its own file.")


def _schema_of(predictor: Any) -> dict[str, Any]:
    return getattr(getattr(predictor, "model_", predictor), "schema", None) or {}


def _classifies(schema: dict[str, Any], task: str | None) -> bool:
    """A model's file does not say by what cost it was trained, and logits must not pass for predictions."""
    if task is None and schema.get("target") and "classes" not in schema and not has_numeric_target(schema):
        raise ValueError(
            f"The model was trained on the whole numbers in {schema['target']!r}, which may be classes or amounts. "
            "Give --task classify or --task regress."
        )
    return task == "classify" if task else "classes" in schema


def _refuse_unless(is_fine: bool, predictor: Any, options: str) -> None:
    if not is_fine:
        raise ValueError(f"The file holds a {type(predictor).__name__}, which has no use for {options}. Leave it out.")


def _names(targets: Sequence[str], width: int) -> list[str]:
    """Where one target has several outputs, they are numbered."""
    return list(targets) if len(targets) == width else [f"{targets[0]}_{index}" for index in range(width)]


def _as_dates(values: list[Any]) -> list[Any]:
    """Times that are all at midnight, in no zone, are written as dates."""
    are_dates = all(isinstance(value, datetime.datetime) and value.timetz() == datetime.time() for value in values)
    return [value.date() for value in values] if are_dates else values
