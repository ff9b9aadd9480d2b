"""What a `Layer` is: its place in a tree, its variables, and the passes that build graphs from it."""
