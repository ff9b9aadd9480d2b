"""Print an exported table model's outputs for a CSV file, as JSON. It needs only `pip install onnxruntime`.

python examples/serve_onnx.py out/penguins.onnx examples/data/penguins-raw.csv
"""

import csv
import json
import sys
from datetime import UTC, datetime

import numpy as np
import onnxruntime

GAPS = ("", "NA")


def seconds_since_1970(text):
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def column(name, rows, schema):
    """Categories go in as they are written. Numbers and dates go in as float64, with NaN for a gap."""
    cells = [row[name] for row in rows]
    if name in schema["categories"]:
        return np.array(cells, object)
    number = seconds_since_1970 if schema["kinds"][name]["kind"] == "date" else float
    return np.array([np.nan if cell in GAPS else number(cell) for cell in cells])


model_path, table_path = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path)
schema = json.loads(session.get_modelmeta().custom_metadata_map["schema"])
with open(table_path, newline="", encoding="utf-8") as file:
    rows = list(csv.DictReader(file))

inputs = {given.name: column(given.name, rows, schema) for given in session.get_inputs()}
names = [output.name for output in session.get_outputs()]
outputs = session.run(names, inputs)
print(json.dumps({name: values.tolist() for name, values in zip(names, outputs, strict=True)}))
