"""A user's own dataset, which a recorded pickle names."""

import numpy as np


class TwoBatches:
    def __len__(self):
        return 2

    def get_batch(self, number):
        return np.array([[1.0, 2.0], [3.0]][number]), np.array([[0, 1], [1]][number])
