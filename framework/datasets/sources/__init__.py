"""Where rows come from: arrays, files, images, sequences, other libraries' objects and streams."""
