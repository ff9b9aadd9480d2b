import numpy as np
import pytest

from framework import Dataset


def rows_of(parts):
    return [part["x"].tolist() for part in parts]


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize("stratify", [None, "y"])
@pytest.mark.parametrize("groups", [None, "group"])
def test_folds_hold_out_every_row_once(seed, stratify, groups):
    rng = np.random.default_rng(5)
    for size, k in [(7, 3), (50, 4), (203, 5)]:
        group = np.append(np.arange(k), rng.integers(size // 2, size=size - k))
        data = Dataset({"x": np.arange(size), "y": rng.integers(3, size=size), "group": group})
        folds = data.folds(k, seed=seed, stratify=stratify, groups=groups)
        assert sorted(np.concatenate([valid["x"] for _, valid in folds])) == list(range(size))
        for train, valid in folds:
            assert sorted([*train["x"], *valid["x"]]) == list(range(size))
            assert not (groups and set(train["group"]) & set(valid["group"]))
        if not groups:
            assert np.ptp([len(valid) for _, valid in folds]) <= 1
        if stratify and not groups:
            assert np.ptp([np.bincount(valid["y"], minlength=3) for _, valid in folds], axis=0).max() <= 1


def test_folds_follow_the_seed_and_share_the_store():
    data = Dataset(np.arange(40))
    for groups in (None, np.arange(40) // 2):
        first, again, other = (rows_of(data.folds(4, seed=seed, groups=groups)[0]) for seed in (0, 0, 1))
        assert first == again != other
    assert all(part.store.variables["x"] is data.store.variables["x"] for pair in data.folds(4) for part in pair)


def test_groups_of_uneven_size_keep_sizes_and_a_rare_class_in_proportion():
    group = np.repeat(np.arange(200), np.random.default_rng(0).integers(1, 20, 200))
    data, names = Dataset(group, group % 10 == 0), [f"patient {number}" for number in group]
    parts = data.split(0.2, 0.1, stratify="y", groups=names)
    assert sum(len(set(rows)) for rows in rows_of(parts)) == 200
    assert [len(part) / len(data) for part in parts] == pytest.approx([0.7, 0.2, 0.1], abs=0.01)
    for part in [*parts, *(valid for _, valid in data.folds(5, stratify="y", groups=names))]:
        assert part["y"].mean() == pytest.approx(data["y"].mean(), abs=0.02)


def test_without_a_seed_the_last_groups_are_held_out():
    data = Dataset(np.arange(6))
    assert rows_of(data.split(2, seed=None, groups=list("zzbaab"))) == [[0, 1, 2, 5], [3, 4]]
    assert rows_of(data.split(1, seed=None, groups=list("aaabbb"))) == [[0, 1, 2], [3, 4, 5]]


def test_a_split_without_groups_is_the_one_that_the_release_made():
    data = Dataset(np.arange(10), np.arange(10) % 2)
    assert rows_of(data.split(2, 0.2, seed=3, stratify="y"))[1:] == [[4, 5], [3, 8]]


@pytest.mark.parametrize(
    ("k", "groups", "message"),
    [
        (1, None, "from 2 to"),
        (5, None, "4 rows"),
        (2.0, None, "whole number"),
        (3, [0, 0, 1, 1], "there are 2"),
        (2, [0, 1], "each of the 4 rows"),
        (2, [0, 1, np.nan, 1], "row 2"),
        (2, ["a", None, "b", "b"], "missing"),
    ],
)
def test_impossible_folds_are_refused(k, groups, message):
    with pytest.raises(ValueError, match=message):
        Dataset(np.arange(4)).folds(k, groups=groups)
