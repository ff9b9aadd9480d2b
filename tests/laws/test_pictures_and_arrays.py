"""Law 8 for pictures and files of arrays: a value gives the same numbers however it comes in."""

import bz2
import gzip
import lzma
import struct

import h5py
import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from framework import Dataset
from framework.pretrained import ImagePreparation
from tests.effort import law

# For each value of EXIF's orientation tag, how a camera stores a scene.
STORED = {
    1: lambda scene: scene,
    2: np.fliplr,
    3: lambda scene: np.rot90(scene, 2),
    4: np.flipud,
    5: lambda scene: scene.swapaxes(0, 1),
    6: np.rot90,
    7: lambda scene: np.rot90(scene, 2).swapaxes(0, 1),
    8: lambda scene: np.rot90(scene, -1),
}
# The formats that keep each mode and the tag without loss.
SUFFIXES = {
    "L": [".png", ".tif"],
    "LA": [".png", ".tif"],
    "RGB": [".png", ".tif", ".webp"],
    "RGBA": [".png", ".tif", ".webp"],
}


def as_seen(scene):
    """Red, green and blue over white."""
    has_alpha = scene.shape[2] in (2, 4)
    colours = scene[..., :-1] if has_alpha else scene
    alpha = scene[..., -1:] / 255 if has_alpha else 1
    return np.broadcast_to(alpha * colours + (1 - alpha) * 255, (*scene.shape[:2], 3))


@law(60)
@given(st.data(), st.sampled_from(sorted(SUFFIXES)), st.sampled_from(sorted(STORED)), st.booleans())
def test_a_picture_is_the_same_in_training_and_in_predicting(tmp_path_factory, data, mode, orientation, has_palette):
    size = data.draw(st.tuples(st.integers(1, 5), st.integers(1, 5)))
    scene = data.draw(arrays.arrays("uint8", (*size, len(mode))))
    stored = np.ascontiguousarray(STORED[orientation](scene))
    image = Image.frombytes(mode, stored.shape[1::-1], stored.tobytes())
    suffix = data.draw(st.sampled_from(SUFFIXES[mode]))
    if has_palette and mode.startswith("RGB"):
        image = Image.frombytes("P", image.size, bytes(range(size[0] * size[1])))
        image.putpalette(stored.tobytes(), mode)
        suffix = ".png"
    path = tmp_path_factory.mktemp("pictures") / f"scene{suffix}"
    tags = Image.Exif()
    tags[0x0112] = orientation
    image.save(path, exif=tags, lossless=True)

    pixels = Dataset.from_images(path.parent, mem_size=data.draw(st.sampled_from([None, 0])))["x"]
    np.testing.assert_allclose(pixels[0], as_seen(scene), atol=1)
    preparation = ImagePreparation(size, mean=(0.1, 0.2, 0.3), std=(0.5, 1, 2))
    with Image.open(path) as opened:
        prepared = preparation.apply([path, str(path), opened, scene])
    np.testing.assert_array_equal(prepared, preparation.normalize(pixels).repeat(4, axis=0))


IDX_CODES = {"uint8": 0x08, "int8": 0x09, "int16": 0x0B, "int32": 0x0C, "float32": 0x0D, "float64": 0x0E}


def npy(values, path, packing, **options):
    with packing(path, "wb") as file:
        np.save(file, values)
    return Dataset.from_npy(path, **options)


def npz(values, path, packing, **options):
    with path.open("wb") as file:
        (np.savez if packing is open else np.savez_compressed)(file, x=values)
    return Dataset.from_npz(path, **options)


def idx(values, path, packing, **options):
    header = struct.pack(f">HBB{values.ndim}I", 0, IDX_CODES[values.dtype.name], values.ndim, *values.shape)
    with packing(path, "wb") as file:
        file.write(header + values.astype(values.dtype.newbyteorder(">")).tobytes())
    return Dataset.from_idx(path, **options)


def hdf5(values, path, packing, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **({} if packing is open else {"chunks": (1,) * values.ndim}))
    return Dataset.from_hdf5(path, **options)


def rows(values, path, packing, **options):
    return Dataset.from_rows([(np.asarray(row),) for row in values], **options)


def sparse(values, path, packing, **options):
    matrix = scipy.sparse.csr_array(values.astype(values.dtype.name)) if values.ndim == 2 else values
    return Dataset(matrix, **options)


@st.composite
def stored_arrays(draw):
    """In either byte order, and laid out by rows or by columns."""
    dtype = np.dtype(draw(st.sampled_from(sorted(IDX_CODES)))).newbyteorder(draw(st.sampled_from("<>")))
    values = draw(arrays.arrays(dtype, arrays.array_shapes(max_dims=3, max_side=6)))
    if dtype.kind == "f":
        values[values == 0] = 0  # A sparse matrix has no -0.
    return np.asarray(values, order=draw(st.sampled_from("CF")))


@law(150)
@given(
    stored_arrays(),
    st.sampled_from([npy, npz, idx, hdf5, rows, sparse]),
    st.sampled_from([open, gzip.open, bz2.open, lzma.open]),
    st.sampled_from([None, 0, 300]),
    st.integers(1, 4),
)
def test_an_array_is_the_same_from_any_file_and_store(tmp_path_factory, values, read, packing, mem_size, batch_size):
    data = read(values, tmp_path_factory.mktemp("arrays") / "x", packing, mem_size=mem_size)
    assert data.fields == {"x": (values.dtype.name, values.shape[1:])}
    np.testing.assert_array_equal(data["x"], values)
    assert data.checksum() == Dataset(values).checksum()
    seen = []
    for window in data.windows(batch_size, seed=0):
        np.testing.assert_array_equal(window.data["x"][window.rows], values[window.source_rows])
        seen += window.source_rows.ravel().tolist()
    assert sorted(seen) == list(range(len(values)))
