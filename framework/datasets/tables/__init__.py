"""Tables (CSV, Parquet, pandas) as fields of numbers."""
