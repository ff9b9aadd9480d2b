"""The schemas of tables that 0.1.0 stored, as today's.

They had a list or a dict for each property of a column. The first of them had no version, and no dates.
"""

import re
from typing import Any

from framework.datasets.tables.values.spellings import CASE, POINT_ZERO, ZEROS, harmless_to_ignore

Schema = dict[str, Any]


def table_schema(old: Schema, version: int) -> Schema:
    target = old["target"]
    targets = [target] if isinstance(target, str) else target or []
    categories = {name: list(map(_respelt, words)) for name, words in old["categories"].items()}
    kinds = {}
    for name in [*old["columns"], *old["separate"], *targets]:
        words = old.get("classes") if name == target else categories.get(name)
        kinds[name] = _number(old, name) if words is None else _category(old, name, words)
    kept = ("columns", "separate", "target", "dropped", "dtype", "classes", "notation", "missing", "frames", "image")
    schema = {key: old[key] for key in kept if key in old}
    if old["fill"]:
        schema.setdefault("missing", "mean")
    return schema | {"version": version, "kinds": kinds, "categories": categories}


def _number(old: Schema, name: str) -> dict[str, Any]:
    # Durations were numbers too, so the unit is not known.
    entry = {"kind": "number", "width": old["widths"].get(name, 1), "dtype": old["dtype"], "unit": None}
    if name in old["widths"]:
        entry["length"] = old["widths"][name]
    if date := old.get("dates", {}).get(name):
        entry |= {"kind": "date", "origin": float(date["origin"])}
        entry["format"] = None if date["format"] == "iso" else date["format"]
    if name in old["integers"]:
        entry["kind"] = "integer"
    if name in old["fill"] and (name not in old["integers"] or float(old["fill"][name]).is_integer()):
        entry["fill"] = old["fill"][name]
    return entry | {"flag": name in old.get("flagged", ())}


def _category(old: Schema, name: str, words: list[str]) -> dict[str, Any]:
    # To the first release, 2.0 was not the category 2.
    differences = [POINT_ZERO, ZEROS, CASE] if "version" in old else [CASE]
    return {
        "kind": "category",
        "width": len(words) or 1,
        "ignores": harmless_to_ignore(words, differences),
        "is_pooled": name in old.get("pooled", ()),
        "takes_gaps": name in old["columns"] and bool(old["fill"] or "missing" in old),
    }


def _respelt(word: str) -> str:
    """Categories that came from floats or timestamps were spelt as Arrow casts those to text."""
    if re.fullmatch(r"-?\d(\.\d+)?e\+\d+", word):
        return f"{float(word):f}".rstrip("0").removesuffix(".")
    if re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.0+", word):
        return word.partition(".")[0].removesuffix(" 00:00:00")
    return word
