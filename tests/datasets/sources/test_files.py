import bz2
import gc
import gzip
import io
import lzma
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from framework.datasets import Dataset, pickled_splits
from framework.errors import HousekeepingWarning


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
        (Dataset.from_npy, 2 * (npy_header((2,)) + bytes(8)), "holds more"),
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


def virtual(path, rows=4):
    """Its first two rows are all of one file's array, and the next two are part of another's."""
    layout = h5py.VirtualLayout((rows, 2), "float32")
    layout[:2] = h5py.VirtualSource("first.h5", "x", (2, 2))
    layout[2:4] = h5py.VirtualSource("second.h5", "x", (3, 2))[1:]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def write_hdf5(path, values, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values).attrs.update(attributes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "first.h5").unlink(), r"first\.h5, and there is no such file"),
        (lambda folder: h5py.File(folder / "first.h5", "w").close(), "missing or has another shape"),
        (lambda folder: write_hdf5(folder / "first.h5", np.ones((1, 2))), "missing or has another shape"),
        (lambda folder: write_hdf5(folder / "second.h5", np.ones((2, 2))), "missing or has another shape"),
        (lambda folder: write_hdf5(folder / "first.h5", np.ones((2, 2)), scale_factor=2), "coded by"),
        (lambda folder: virtual(folder / "joined.h5", rows=5), "give 8 of 10 values"),
        (lambda folder: virtual(folder / "second.h5"), "more than 8 deep"),
    ],
)
def test_a_virtual_hdf5_array_is_read_only_if_all_of_it_is_there(tmp_path, spoil, message):
    write_hdf5(tmp_path / "first.h5", np.float32([[1, 2], [3, 4]]))
    write_hdf5(tmp_path / "second.h5", np.float32([[0, 0], [5, 6], [7, 8]]))
    virtual(tmp_path / "joined.h5")
    assert Dataset.from_hdf5(tmp_path / "joined.h5")["x"].ravel().tolist() == list(range(1, 9))
    gc.collect()  # It closes the files.
    spoil(tmp_path)
    with pytest.raises(ValueError, match=message):
        Dataset.from_hdf5(tmp_path / "joined.h5")


@pytest.mark.parametrize(
    ("stored", "attributes", "values"),
    [
        (np.int16([100, -1]), {"scale_factor": [0.5], "add_offset": 1.7e9, "_FillValue": -1}, [1.7e9 + 50, np.nan]),
        (np.float32([1, -999.9]), {"missing_value": -999.9}, [1, np.nan]),
        (np.int8([1, -2]), {"_Unsigned": "true"}, [1, 254]),
        (np.int8([1, 2]), {"_FillValue": -1}, [1, 2]),
    ],
)
def test_netcdfs_coded_numbers_are_decoded(tmp_path, stored, attributes, values):
    write_hdf5(tmp_path / "coded.nc", stored, **attributes)
    np.testing.assert_array_equal(Dataset.from_hdf5(tmp_path / "coded.nc")["x"], values)


def test_a_gap_among_whole_numbers_is_named(tmp_path):
    write_hdf5(tmp_path / "labels.nc", np.int8([1, 2, -1]), _FillValue=-1)
    with pytest.raises(ValueError, match="row 2 of /x holds -1"):
        Dataset.from_hdf5(tmp_path / "labels.nc")[1:]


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
        (lambda pets: picture(pets / "dog/.z.png", 0), r"\.z\.png is a hidden picture"),
        (lambda pets: picture(pets / "dog/z.png.bak", 0, format="PNG"), r"z\.png\.bak holds a picture"),
        (lambda pets: (pets / "dog/z.HEIC").touch(), r"z\.HEIC is a picture in a format"),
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


def test_a_picture_without_a_suffix_is_used_and_other_files_are_passed_over(pets):
    picture(pets / "dog/photo", 5, mode="L", format="PNG")
    (pets / "dog/notes.txt").write_text("BMI of each dog")
    (pets / "emu").mkdir()
    with pytest.warns(HousekeepingWarning, match=r"emu.*notes\.txt"):
        data = Dataset.from_images(pets)
    assert (data["x"][:, 0, 0, 0].tolist(), data.schema["classes"]) == ([9, 1, 5], ["cat", "dog"])


@pytest.mark.parametrize(
    "files",
    [
        ["train/cat", "test/cat"],
        ["Train", "seg_test"],
        ["train/cat", "train/dog"],
        ["train2017"],
        ["train/cat", "extra/cat"],
        ["cat/train", "cat/val", "dog/train"],
    ],
)
def test_the_parts_of_a_dataset_are_not_taken_for_classes_or_mixed(tmp_path, files):
    for folder in files:
        picture(tmp_path / folder / "a.png", 0)
    with pytest.raises(ValueError, match="parts of a dataset"):
        Dataset.from_images(tmp_path)
    classes = sorted({folder.split("/")[0] for folder in files})
    assert len(Dataset.from_images(tmp_path, like={"classes": classes})) == len(files)


@pytest.mark.parametrize(
    "classes", [["dog", "train"], ["bullet train", "steam train"], ["bus", "car", "cup", "test tube", "train"]]
)
def test_a_train_among_other_things_is_a_class(tmp_path, classes):
    for name in classes:
        picture(tmp_path / name / "a.png", 0)
    assert Dataset.from_images(tmp_path).schema["classes"] == classes


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png"])
def test_one_of_several_frames_is_read_only_on_request(tmp_path, name):
    picture(tmp_path / name, 3, mode="L", save_all=True, append_images=[Image.new("L", (3, 2), 7)])
    with pytest.raises(ValueError, match=f"{name}.*frame=0"):
        Dataset.from_images(tmp_path)
    second = Dataset.from_images(tmp_path, frame=1)
    assert (second["x"].max(), Dataset.from_images(tmp_path, like=second)["x"].max()) == (7, 7)
    with pytest.raises(ValueError, match=name):
        Dataset.from_images(tmp_path, frame=2)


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


def test_the_text_of_an_hdf5_attribute_is_checked_before_it_is_read(tmp_path):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file["x"] = np.array([-1, 2], "int8")
        file["x"].attrs["_Unsigned"] = "true"
    assert Dataset.from_hdf5(path)["x"].tolist() == [255, 2]
    broken = tmp_path / "broken.h5"
    broken.write_bytes(path.read_bytes().replace(struct.pack("<Q", 4) + b"true", struct.pack("<Q", 99) + b"true"))
    with pytest.raises(ValueError, match=r"broken.h5.*heap"):
        Dataset.from_hdf5(broken)
