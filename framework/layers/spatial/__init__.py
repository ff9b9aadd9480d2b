"""Layers over the time of a sequence or the plane of an image."""
