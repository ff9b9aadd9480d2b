"""Graphs: rewriting and tracing them, and what can be known of one, such as its fingerprint and its shapes."""
