"""The commands and their options. Each imports the library in its body, so that `--help` answers at once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import framework
from framework.cli.manners import Command, check_outputs, say, write_csv
from framework.errors import TableError

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_TASK = click.Choice(["classify", "regress"])
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


def _formats(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("Write a column and its format, as in day=%d/%m/%Y.")
    return {name: form for name, _, form in (value.rpartition("=") for value in values)}


def _step(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _columns(flag: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, multiple=True, metavar="COLUMN", help=f"{text} May be repeated.")


def _table_options(command: Any) -> Any:
    """How to read a table, where the file does not show it."""
    options = [
        click.option("--delimiter", help="The character between cells."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option("--encoding", help="The text's encoding, such as cp1252."),
        click.option("--header-line", type=click.IntRange(1), help="The header's line."),
        click.option("--sheet", help="The worksheet's name."),
        click.option("--skip", type=click.IntRange(0), multiple=True, metavar="LINE", help="A line to leave out."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, (), {})}


_dates = click.option(
    "--dates", multiple=True, callback=_formats, metavar="COLUMN=FORMAT", help="As in day=%d/%m/%Y, if in doubt."
)
_seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="The random seed.")
_future = click.option("--future", type=_FILE_OR_FOLDER, help="A table of the known covariates for the steps ahead.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(framework.__version__)
def main() -> None:
    """Fit models to tables, predict and forecast. A table is a CSV, Excel, JSON or Parquet file."""


@main.command(cls=Command)
@click.argument("table", type=_FILE_OR_FOLDER)
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@click.option("--output", "-o", required=True, type=_OUTPUT, help="The model file to write.")
@click.option("--task", type=_TASK, help="By default, text and whole numbers with at most ten values are classes.")
@_columns("--drop", "Leave a column out.")
@_columns("--categorical", "Take a column for categories, whatever it holds.")
@_columns("--text", "Take a column for free text.")
@_dates
@click.option("--totals", type=click.Choice(["keep"]), help="Take a row that sums up others for an example.")
@click.option("--max-seconds", type=click.FloatRange(0, min_open=True), help="A limit on the time of training.")
@_seed
@_table_options
def fit(table: Path, target: str, output: Path, seed: int, **options: Any) -> None:
    """Train an estimator on a table, and score it on held-out rows."""
    check_outputs([output], [table])
    from framework.estimators import fit_table

    result = fit_table(table, target, random_state=seed, **_given(options))
    result.estimator.save(output)
    say(f"{result}\nWrote {output}.")


@main.command(cls=Command)
@click.argument("file", type=_FILE)
@click.argument("table", type=_FILE_OR_FOLDER)
@click.option("--output", "-o", required=True, type=_OUTPUT, help="The CSV file to write.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--interval", type=_SHARE, metavar="COVERAGE", help="Add a low and a high. For 90%, give 0.9.")
@_columns("--keep", "Copy a column of the table, such as an id.")
@click.option("--text", metavar="COLUMN", help="For a published model of text, the column to read.")
@click.option("--task", type=_TASK, help="For a Model whose target was whole numbers, what they were.")
@_future
@_table_options
def predict(file: Path, table: Path, output: Path, **options: Any) -> None:
    """Write a saved model's prediction for each row of a table.

    A saved forecaster takes the table for the history to go on from.
    """
    check_outputs([output], [file, table, options["future"]])
    from framework.cli.results import predictions

    write_csv(output, predictions(framework.load(file), table, **_given(options)))


@main.command(cls=Command)
@click.argument("table", type=_FILE_OR_FOLDER)
@click.option("--horizon", required=True, type=click.IntRange(1), help="How many steps to forecast.")
@click.option("--output", "-o", required=True, type=_OUTPUT, help="The CSV file to write.")
@click.option("--id", default="unique_id", show_default=True, help="The column that names the series, if any.")
@click.option("--time", default="ds", show_default=True, help="The column of times.")
@click.option("--target", default="y", show_default=True, help="The column to forecast.")
@click.option("--interval", type=_SHARE, metavar="COVERAGE", help="Add two quantiles. For 80%, give 0.8.")
@click.option("--freq", type=_step, metavar="STEP", help="Such as D, 15min or 7, if it cannot be inferred.")
@click.option("--season", type=click.IntRange(1), multiple=True, help="The steps in a season. By default, inferred.")
@_columns("--static", "A covariate with one value for each series.")
@_columns("--past", "A covariate that is known up to the present.")
@_columns("--known", "A covariate that is known in advance.")
@_future
@click.option("--save", type=_OUTPUT, help="A file to keep the forecaster in.")
@_dates
@_seed
@_table_options
def forecast(table: Path, output: Path, save: Path | None, seed: int, **options: Any) -> None:
    """Forecast the series in a table.

    The table has a row for each series and time, in any order.
    """
    check_outputs([output, save], [table, options["future"]])
    if bool(options["known"]) != bool(options["future"]):
        raise click.UsageError("--known and --future go together. Give both, or neither.")
    from framework.cli.results import forecasts
    from framework.forecasting import Forecaster

    own = ("horizon", "id", "time", "target", "freq", "season", "static", "past", "known")
    forecaster = Forecaster(random_state=seed, **_given({name: options.pop(name) for name in own}))
    interval = options.pop("interval")
    future = options.pop("future")
    try:
        forecaster.fit(table, **_given(options))
    except TableError as error:
        error.add_note(f"The table was read with --time {forecaster.time} and --target {forecaster.target}.")
        raise
    columns = forecasts(forecaster, None, future, interval, _given(options | {"skip": None, "header_line": None}))
    if save:
        framework.save(forecaster, save)
    say(forecaster)
    write_csv(output, columns)


@main.command(cls=Command)
@click.argument("file", type=_FILE)
@click.argument("onnx", type=_OUTPUT)
def export(file: Path, onnx: Path) -> None:
    """Write a saved model as an ONNX file.

    If the model was trained on a table, the file takes the raw columns.
    """
    check_outputs([onnx], [file])
    from framework.cli.results import export_onnx

    export_onnx(framework.load(file), onnx)
    say(f"Wrote {onnx}.")


@main.command(cls=Command)
@click.argument("path", type=_FILE_OR_FOLDER)
@click.option("--plot", type=_OUTPUT, help="A picture to draw a run's curves in.")
def show(path: Path, plot: Path | None) -> None:
    """Describe a model file, or a run's folder with its curves."""
    if plot and not path.is_dir():
        raise click.UsageError("--plot is for a run's folder. A model file has no curves.")
    check_outputs([plot], path.glob("*.safetensors"))
    from framework.model import describe_file
    from framework.trainers import Comparison

    say(describe_file(path))
    if path.is_dir():
        [history] = Comparison([path]).histories.values()
        say(f"\n{history.summary()}")
        if plot:
            history.plot(plot)
            say(f"Wrote {plot}.")
