"""Saving a run, and going on with it. Start at `keeper.py`. The format is described in docs/checkpoints.md."""
