"""Layers that prepare or augment a model's input."""
