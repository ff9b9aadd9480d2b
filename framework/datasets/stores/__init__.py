"""Where rows are kept for training, and how they become windows of batches."""
