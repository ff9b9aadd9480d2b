"""Hashing data, so that a checkpoint or another process can tell whether it has the same."""

import hashlib
import json
import zlib
from collections.abc import Iterable

import numpy as np

from framework.datasets.sources.source import Batch, Source
from framework.engine import Shared


def crcs(batches: Iterable[Batch]) -> dict[str, int]:
    """The CRC-32 of each field's bytes, which does not depend on how its rows were cut into batches."""
    found: dict[str, int] = {}
    for batch in batches:
        for name, values in batch.items():
            is_text = values.dtype == object
            data = "".join(map(json.dumps, values.flat)).encode() if is_text else np.ascontiguousarray(values).data
            found[name] = zlib.crc32(data, found.get(name, 0))
    return found


def crcs_of_rows(source: Source) -> dict[str, int]:
    """The CRC-32 of each field that is the same at every reading."""
    names = [name for name in source.fields if name not in source.random_fields]
    if not names:
        return {}
    found = crcs(map(source.narrowed(*names).read, source.pieces()))
    return {name: found[name] for name in names}


def crcs_of_variables(variables: dict[str, Shared]) -> dict[str, int]:
    return crcs([{name: variable.get_value(borrow=True) for name, variable in variables.items()}])


def digest(*facts: object) -> str:
    """32 hexadecimal digits that stand for some values of JSON, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
