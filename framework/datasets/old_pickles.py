"""The sources that a pickle of release 0.1.0 may name, and that cannot be made again from what it holds."""

import pickle
from typing import NoReturn


class _Refused:
    def __setstate__(self, state: object) -> NoReturn:
        raise pickle.UnpicklingError(
            "This pickle holds a Dataset of images, a sparse matrix, a stream or another library's object from "
            "release 0.1.0, which this release cannot open. Make the Dataset again from its data."
        )


Images = Examples = Batches = Stream = _SparseRows = _Refused
