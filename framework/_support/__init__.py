"""Plumbing that every package may use: checks of arguments, optional imports, files and limits."""
