import bz2
import gzip
import io
import lzma
import pickle
import struct
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from framework.datasets import Dataset, pickled_splits


def npy_header(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return header.getvalue()


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("x.npy", content)
    return buffer.getvalue()


@pytest.mark.parametrize("mem_size", [None, 500])
def test_every_format_gives_the_same_batches(tmp_path, xy, mem_size, epoch):
    x, y = xy
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    np.save(tmp_path / "y.npy", y)
    np.savez_compressed(tmp_path / "both.npz", images=np.asfortranarray(x), labels=y, other=[1])
    (tmp_path / "x.idx").write_bytes(struct.pack(">HBBII", 0, 0x0D, 2, 103, 4) + x.astype(">f4").tobytes())
    (tmp_path / "y.gz").write_bytes(gzip.compress(struct.pack(">HBBI", 0, 0x0B, 1, 103) + y.astype(">i2").tobytes()))
    with h5py.File(tmp_path / "both.h5", "w") as file:
        file.create_dataset("train/x", data=x, chunks=(10, 2), compression="gzip")
        file["train/y"] = y
    for data in [
        Dataset.from_npy(tmp_path / "x.npy", tmp_path / "y.npy", mem_size=mem_size),
        Dataset.from_npz(tmp_path / "both.npz", {"x": "images", "y": "labels"}, mem_size=mem_size),
        Dataset.from_idx({"x": tmp_path / "x.idx", "y": tmp_path / "y.gz"}, mem_size=mem_size),
        Dataset.from_hdf5(tmp_path / "both.h5", {"x": "train/x", "y": "/train/y"}, mem_size=mem_size),
    ]:
        assert data.checksum() == Dataset(x, y).checksum()
        np.testing.assert_array_equal(data[[90, 3, 90]]["x"], x[[90, 3, 90]])
        batches = epoch(data, 8, seed=0)
        assert sorted(row for batch in batches for row in batch["y"]) == list(range(103))
        assert all((batch["x"] == x[batch["y"]]).all() for batch in batches)


@pytest.mark.parametrize("packing", [gzip, bz2, lzma])
def test_compressed_arrays_are_read_and_damage_is_named(tmp_path, packing):
    packed = packing.compress(npy_header((3,)) + np.float32([1, 2, 3]).tobytes())
    (tmp_path / "x").write_bytes(packed)
    assert Dataset.from_npy(tmp_path / "x")["x"].tolist() == [1, 2, 3]
    for damaged in (packed[:30], packed[:30] + bytes(60)):
        (tmp_path / "x").write_bytes(damaged)
        with pytest.raises(ValueError, match="Cannot read"):
            Dataset.from_npy(tmp_path / "x")


def test_every_reader_expands_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    x = np.uint8([[7]])
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = x
    (tmp_path / "x.idx").write_bytes(struct.pack(">HBBIB", 0, 8, 1, 1, 7))
    (tmp_path / "x.csv").write_text("a\n7\n")
    (tmp_path / "x.pkl").write_bytes(pickle.dumps([(x, x)]))
    pd.DataFrame({"a": [7]}).to_parquet(tmp_path / "x.parquet")
    picture(tmp_path / "images/a.png", 7, size=(1, 1), mode="L")
    for data in [
        Dataset.from_npy("~/x.npy"),
        Dataset.from_npz("~/x.npz"),
        Dataset.from_hdf5("~/x.h5"),
        Dataset.from_idx("~/x.idx"),
        Dataset.from_csv("~/x.csv"),
        Dataset.from_parquet("~/x.parquet"),
        Dataset.from_images("~/images", mode="L"),
        *pickled_splits("~/x.pkl"),
    ]:
        assert data["x"].item() == 7


def test_scattered_rows_of_a_wide_hdf5_file(tmp_path):
    x = np.arange(300, dtype="float64")[:, None].repeat(4096, axis=1)
    with h5py.File(tmp_path / "wide.h5", "w") as file:
        file["x"], file["y"] = x, ["even", "odd"] * 150
    data, rows = Dataset.from_hdf5(tmp_path / "wide.h5", mem_size=0), [0, 1, 3, 100, 254, 255, 256, 257, 299]
    np.testing.assert_array_equal(data[rows]["x"], x[rows])
    assert (data[rows]["y"].tolist(), data.schema) == ([row % 2 for row in rows], {"classes": ["even", "odd"]})
    with pytest.raises(ValueError, match=r"no array 'z'.*x, y"):
        Dataset.from_hdf5(tmp_path / "wide.h5", ["z"])


HUGE_IDX = struct.pack(">HBBII", 0, 8, 2, 2**31, 2**10) + bytes(100)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (Dataset.from_idx, HUGE_IDX, "header claims"),
        (Dataset.from_idx, gzip.compress(HUGE_IDX), "header claims"),
        (Dataset.from_idx, gzip.compress(struct.pack(">HBBI", 0, 8, 1, 9) + bytes(8)), "header claims"),
        (Dataset.from_idx, struct.pack(">HBBI", 0, 8, 1, 9) + bytes(10), "holds more"),
        (Dataset.from_idx, b"a,b\n1,2\n", "IDX header"),
        (Dataset.from_idx, b"", "IDX"),
        (Dataset.from_npy, npy_header((2**40, 4)) + bytes(16), "header claims"),
        (Dataset.from_npy, npy_header((2,)).replace(b"<f4'", b"|O' "), "could run code"),
        (Dataset.from_npz, zipped(npy_header((2**40, 4)) + bytes(16)), "header claims"),
        (Dataset.from_npz, zipped(npy_header((2,)) + bytes(8))[:-30], "npz"),
        (Dataset.from_hdf5, b"not HDF5", "HDF5"),
    ],
)
def test_a_false_header_is_refused_without_an_allocation(tmp_path, read, content, message):
    (tmp_path / "bad").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"bad as .*{message}"):
            read(tmp_path / "bad")
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("chunks", [None, (1000, 4)])
def test_unwritten_hdf5_rows_do_not_pass_for_zeros(tmp_path, chunks):
    with h5py.File(tmp_path / "hollow.h5", "w") as file:
        file.create_dataset("x", (2**36, 4), "float32", chunks=chunks)
    with pytest.raises(ValueError, match="not all of it was written"):
        Dataset.from_hdf5(tmp_path / "hollow.h5")


def test_the_old_pickled_splits(tmp_path):
    parts = pickled_splits(Path(__file__).parents[2] / "weights/old-pickles/splits.pkl.gz")
    for part, rows in zip(parts, (6, 3, 2), strict=True):
        np.testing.assert_array_equal(part["x"], np.arange(rows * 4, dtype="float32").reshape(rows, 4) / 8, strict=True)
        np.testing.assert_array_equal(part["y"], np.arange(rows) % 3)
    (tmp_path / "code.pkl").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(ValueError, match=r"code\.pkl"):
        pickled_splits(tmp_path / "code.pkl")
    assert not (tmp_path / "ran").exists()


def picture(path, colour, size=(3, 2), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


@pytest.fixture
def pets(tmp_path):
    picture(tmp_path / "pets/dog/more/b.PNG", (1, 2, 3))
    picture(tmp_path / "pets/cat/a.png", 9, mode="L")
    (tmp_path / "pets/cat/.DS_Store").touch()
    return tmp_path / "pets"


@pytest.mark.parametrize("mem_size", [None, 0])
def test_a_folder_of_images(pets, mem_size, epoch):
    data = Dataset.from_images(pets, mem_size=mem_size)
    [batch] = epoch(data, 4)
    assert (data.fields["x"], data.schema["classes"]) == (("uint8", (2, 3, 3)), ["cat", "dog"])
    assert (batch["x"][:, 0, 0].tolist(), batch["y"].tolist()) == ([[9, 9, 9], [1, 2, 3]], [0, 1])


def test_more_images_are_read_like_the_first(pets, tmp_path):
    train = Dataset.from_images(pets, size=(4, 5), mode="L")
    picture(tmp_path / "valid/dog/c.png", (7, 7, 7), size=(8, 8))
    valid = Dataset.from_images(tmp_path / "valid", like=train)
    assert (valid["x"].shape, valid["x"].max(), valid["y"].tolist()) == ((1, 4, 5, 1), 7, [1])
    assert list(Dataset.from_images(tmp_path / "valid/dog", like=train).fields) == ["x"]


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "photo.jpg", 0, exif=exif)
    assert Dataset.from_images(tmp_path).fields["x"].shape == (3, 2, 3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pets: picture(pets / "dog/z.png", 0, size=(9, 9)), r"z\.png.*size="),
        (lambda pets: picture(pets / "dog/z.png", 999, mode="I;16"), r"z\.png.*8 bits"),
        (lambda pets: (pets / "dog/z.png").write_text("no picture"), r"image .*z\.png"),
        (lambda pets: picture(pets / "z.png", 0), r"z\.png has no class"),
        (lambda pets: (pets / "dog/loop").symlink_to(pets), "links back"),
    ],
)
def test_a_bad_image_is_named(pets, spoil, message):
    spoil(pets)
    with pytest.raises(ValueError, match=message):
        Dataset.from_images(pets)[:]


def test_a_stratified_split_decodes_no_image(pets):
    for name in ("cat/y.png", "dog/z.png"):
        (pets / name).write_text("no picture")
    assert [part["y"].tolist() for part in Dataset.from_images(pets).split(0.5, stratify="y")] == [[0, 1], [0, 1]]


def test_the_checksum_of_images_follows_pixels_and_labels(pets):
    checksums = []
    for colour in ((1, 2, 3), (1, 2, 4)):  # in files of one size
        picture(pets / "dog/z.bmp", colour)
        checksums.append(Dataset.from_images(pets).checksum())
    checksums.append(Dataset.from_images(pets, like={"classes": ["dog", "cat"]}).checksum())
    assert len(set(checksums)) == 3
    assert Dataset.from_images(pets, mem_size=0).checksum() == checksums[1]


def test_files_that_are_left_out_are_reported(pets):
    (pets / "dog/photo.heic").touch()
    with pytest.warns(UserWarning, match=r"photo\.heic"):
        assert len(Dataset.from_images(pets)) == 2


@pytest.mark.parametrize("seed", range(8))
def test_every_file_is_used_or_named(tmp_path, seed):
    rng = np.random.default_rng(seed)
    folders = ["cat", "dog", "dog/more"] if seed % 2 else ["."]
    names = ["{}.png", "{}.JPG", "{}.jfif", "{}.tga", "{}.heic", "{}", "{}.png.bak", ".{}.png"]
    files = {f"{folder}/first.png": 0 for folder in folders}
    files |= {f"{rng.choice(folders)}/{rng.choice(names).format(f'p{grey}q')}": grey for grey in range(40, 240, 40)}
    for name, grey in files.items():
        picture(tmp_path / name, grey, mode="L", format="PNG")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        greys = Dataset.from_images(tmp_path)["x"][:, 0, 0, 0].tolist()
    said = " ".join(str(warning.message) for warning in caught)
    assert all((grey in greys) != (Path(name).name in said) for name, grey in files.items())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pets: (pets / "emu").mkdir(), "no classes.*emu"),
        (lambda pets: (pets / "stray.heic").touch(), r"stray\.heic"),
        (lambda pets: [(pets / "cat").rename(pets / "Train"), (pets / "dog").rename(pets / "seg_test")], "parts of a"),
        (lambda pets: picture(pets / "cat/b.tif", 0, save_all=True, append_images=[Image.new("L", (3, 2))]), "frames"),
    ],
)
def test_a_doubtful_folder_is_reported(pets, spoil, message):
    spoil(pets)
    with pytest.warns(UserWarning, match=message):
        Dataset.from_images(pets)[:]


def test_a_train_among_vehicles_is_a_class(pets):
    (pets / "cat").rename(pets / "train")
    assert Dataset.from_images(pets).schema["classes"] == ["dog", "train"]


@pytest.mark.parametrize("size", [None, (1, 1)])
def test_what_lies_under_transparent_pixels_does_not_show(tmp_path, size):
    picture(tmp_path / "a.png", (200, 0, 0, 0), mode="RGBA")
    picture(tmp_path / "b.png", (9, 0), mode="LA")
    picture(tmp_path / "c.png", (1, 2, 3), transparency=(1, 2, 3))
    picture(tmp_path / "d.gif", 0, mode="P", transparency=0)
    for options, grey in [({}, 255), ({"mode": "L", "background": 7}, 7), ({"mode": "RGBA"}, 0)]:
        data = Dataset.from_images(tmp_path, size=size, **options)
        assert np.unique([data["x"], Dataset.from_images(tmp_path, like=data)["x"]]).tolist() == [grey]
    released = {"image": {"mode": "RGB", "size": None}}
    assert Dataset.from_images(tmp_path, like=released)["x"][0, 0, 0].tolist() == [200, 0, 0]
