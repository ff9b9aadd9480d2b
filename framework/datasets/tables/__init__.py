"""Tables (CSV, Excel, JSON, Parquet, frames) as fields of numbers.

A table takes one way in, whether it is read for training, for predicting or by an estimator:

1. A class of `formats` gives its cells as Arrow arrays, a chunk of rows at a time.
2. For a training table, `survey` chooses one of the `kinds` for each column. Any other table gets them from a schema.
3. Each column parses its cells into `values`, which do not depend on any other row. A `TableSource` keeps those.
4. The `Description` of the columns is fitted to the training rows, and turns values into features. As JSON it is the
   schema, and an ONNX file's input stage is written from it.

Nearly every module imports pyarrow, which is an extra. `readers` imports them only when a table is read.
"""
