"""From a PyTensor graph to an XLA program."""
