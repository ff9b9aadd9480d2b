"""A model as a table, in text and for a notebook."""

from framework._support.views import html_table, text_table
from framework.layers import Layer, core_of, frozen_variables, layers_in, needs_build, own_variables


def summarise(model: Layer) -> str:
    rows, totals = _table(model)
    return f"{text_table(rows, right=[3])}\n{totals}"


def as_html(model: Layer) -> str | None:
    """None while there are no shapes to show. A notebook then shows the `repr`."""
    is_built = core_of(model).built_at is not None and not any(
        needs_build(layer) and not core_of(layer).passed for layer in layers_in(model).values()
    )
    return html_table(*_table(model)) if is_built else None


def _table(model: Layer) -> tuple[list[tuple[str, str, str, str]], str]:
    params, variables = set(model.named_params().values()), set(model.named_variables().values())
    frozen, counted = frozen_variables(model), set()
    rows = [("Layer", "Type", "Output", "Params")]
    for path, layer in layers_in(model).items():
        own = [variable for variable in own_variables(layer) if variable in params and variable not in counted]
        counted.update(own)
        output = "not built" if needs_build(layer) else core_of(layer).output_shapes
        rows.append((path or "(model)", type(layer).__name__, output, f"{_size(own):,}" if own else ""))
    totals = {"trained": params - frozen, "frozen": params & frozen, "state": variables - params}
    return rows, ", ".join(f"{_size(list(group)):,} {kind}" for kind, group in totals.items())


def _size(variables: list) -> int:
    return sum(getattr(variable.get_value(borrow=True), "size", 0) for variable in variables)
