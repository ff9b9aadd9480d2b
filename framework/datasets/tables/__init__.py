"""Tables (CSV, Parquet, frames) as fields of numbers. Every module but `options` imports pyarrow, an extra."""
