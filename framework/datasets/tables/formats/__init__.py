"""The forms in which a table comes. Each is a `Table`, which gives cells and knows nothing of what they mean."""
