import numpy as np
import pytest
from PIL import Image

from framework.pictures import tile

IMAGES = np.array([[[0, 1]], [[2, 3]], [[4, 5]]])


def test_layout_and_shared_scale():
    expected = np.full((5, 7), 128)
    expected[1, 1:3], expected[1, 4:6], expected[3, 1:3] = (0, 51), (102, 153), (204, 255)
    np.testing.assert_array_equal(tile(IMAGES), expected)


def test_scaling_and_zoom():
    np.testing.assert_array_equal(tile(IMAGES, columns=3, gap=0, scale_each=True), [[0, 255] * 3])
    np.testing.assert_array_equal(tile(IMAGES, columns=3, gap=0, limits=(1, 4)), [[0, 0, 85, 170, 255, 255]])
    np.testing.assert_array_equal(tile(IMAGES[:1], gap=0, zoom=2), [[0, 0, 255, 255]] * 2)
    np.testing.assert_array_equal(tile(np.ones((1, 1, 2)), gap=0), [[0, 0]])


@pytest.mark.parametrize("channels", [1, 3])
def test_file_holds_the_picture(tmp_path, channels):
    picture = tile(np.random.default_rng(0).random((5, 4, 6, channels)), tmp_path / "grid.png")
    with Image.open(tmp_path / "grid.png") as saved:
        np.testing.assert_array_equal(saved, picture)
    assert picture.shape == (11, 22, 3)[: 2 + (channels == 3)]


def test_bad_input(tmp_path):
    with pytest.raises(ValueError, match=r"not \(4, 784\)"):
        tile(np.zeros((4, 784)))
    with pytest.raises(ValueError, match="image 1 holds NaN"):
        tile([[[0.0]], [[np.nan]]])
    with pytest.raises(ValueError, match=r"must end in \.png"):
        tile(IMAGES, tmp_path / "grid.jpg")
    with pytest.raises(ValueError, match="low below high"):
        tile(IMAGES, limits=(1, 1))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    picture = tile(IMAGES, "~/tiles.png")
    with Image.open(tmp_path / "tiles.png") as saved:
        np.testing.assert_array_equal(saved, picture)
