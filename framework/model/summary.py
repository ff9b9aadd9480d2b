"""A model as a table."""

from framework.layers import Layer, core_of, frozen_variables, layers_in, needs_build, own_variables


def summarise(model: Layer) -> str:
    params, variables = set(model.named_params().values()), set(model.named_variables().values())
    frozen, counted = frozen_variables(model), set()
    rows = [("Layer", "Type", "Output", "Params")]
    for path, layer in layers_in(model).items():
        own = [variable for variable in own_variables(layer) if variable in params and variable not in counted]
        counted.update(own)
        output = "not built" if needs_build(layer) else core_of(layer).output_shapes
        rows.append((path or "(model)", type(layer).__name__, output, f"{_size(own):,}" if own else ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{a:<{widths[0]}}  {b:<{widths[1]}}  {c:<{widths[2]}}  {d:>{widths[3]}}".rstrip() for a, b, c, d in rows]
    totals = {"trained": params - frozen, "frozen": params & frozen, "state": variables - params}
    return "\n".join([*lines, ", ".join(f"{_size(list(group)):,} {kind}" for kind, group in totals.items())])


def _size(variables: list) -> int:
    return sum(getattr(variable.get_value(borrow=True), "size", 0) for variable in variables)
