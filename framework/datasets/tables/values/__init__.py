"""What a cell means: the spellings of numbers, times and words. No value depends on the cells beside it."""
