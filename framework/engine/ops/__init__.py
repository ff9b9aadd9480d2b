"""The Ops that PyTensor lacks."""
