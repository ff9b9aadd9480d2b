# -*- coding: utf-8 -*-
"""What Python 2 meant. Every case passes on Python 2.7 with NumPy 1.16 and Theano 1.0.5: `python2 language.py`."""

import cPickle
import gzip
import json
import math
import operator
import pickle
import random
import struct
import sys
import tempfile
import traceback
from collections import OrderedDict, defaultdict
from cStringIO import StringIO

import numpy as np


def printed(function):
    kept, sys.stdout = sys.stdout, StringIO()
    try:
        function()
        return sys.stdout.getvalue()
    finally:
        sys.stdout = kept


def case_print():
    def speak():
        print "epoch", 1,
        print "cost", 0.1 + 0.2
        print
        print ("a", 2)
        print("a" + "b") * 2
        print "line\n",
        print >>sys.stdout, "end"
    assert printed(speak) == "epoch 1 cost 0.3\n\n('a', 2)\nabab\nline\nend\n"


def case_literals_and_old_operators():
    assert 0777 == 511 and 10L == 10 and 0xFFL == 255 and 00 == 0 and 1 <> 2 and `1 + 1` == "2"
    assert ur"a\b" == "a\\b" and "\d" == "\\d" and "\u0041" == "\\u0041" and u"\u0041" == "A"
    async = nonlocal = 3
    assert async + nonlocal == 6 and [n for n in 1, 2] == [1, 2]


def case_division():
    batches, sizes = 50, {"a": [9]}
    batches /= 20
    sizes["a"][0] /= 2
    assert (batches, sizes["a"], 7 / 2, -7 / 2, 7 / 2.0, True / 2) == (2, [4], 3, -4, 3.5, 0)
    assert isinstance(6 / 2, int) and eval("7 / 2") == 3
    whole = np.array([7, -7])
    assert (whole / 2).tolist() == np.divide(whole, 2).tolist() == [3, -4] and (whole / 2.0).tolist() == [3.5, -3.5]
    alias = whole
    whole /= 2
    assert alias.tolist() == [3, -4] and np.average([1, 2], weights=[1, 1]) == 1.5


def case_division_of_tensors():
    import theano
    import theano.tensor as T
    k, x = T.ivector(), T.dmatrix()
    f = theano.function([k, x], [k / 2, 7 / k, k / 2.0, x[: x.shape[0] / 2], k.mean()])
    floored, reflected, true, half, mean = f([3, -4], np.ones((5, 2)))
    assert floored.tolist() == [1, -2] and floored.dtype == "int32" and reflected.tolist() == [2, -2]
    assert true.tolist() == [1.5, -2] and half.shape == (2, 2) and mean == -0.5


def case_a_scalar_does_not_widen_an_array():
    weights, pixels, scale = np.ones(2, "float32"), np.array([200], "uint8"), np.sqrt(4)
    results = [weights * scale, scale * weights, weights / scale, weights + scale, scale - weights, weights ** scale]
    assert [str(result.dtype) for result in results] == ["float32"] * 6
    assert [result[0] for result in results] == [2, 2, 0.5, 3, 1, 1]
    assert (weights * np.array(2.0)).dtype == (weights * np.int64(2)).dtype == "float32"
    assert (pixels * 256).tolist() == [51200] and (pixels * -1).tolist() == [-200] and (pixels / 256).tolist() == [0]
    assert (pixels * scale).dtype == (weights * np.ones(2)).dtype == "float64"


def case_a_scalar_widens_beside_a_python_number():
    labels, count, counts = np.array([0, 9, 200, 200], "uint8"), 0, {"all": [0]}
    for label in labels:
        count += label
        counts["all"][0] += label
    assert (2 * labels[0] - 1, labels[1] * 100, sum(labels), count, counts["all"]) == (-1, 900, 409, 409, [409])
    assert (labels[2] << 8 | labels[1], labels[2] % 300, labels[2] ** 2, labels[0] | 256) == (51209, 200, 40000, 256)
    label -= 201
    assert label == -1 and (labels[1] + labels[2]).dtype == (labels[1] + True).dtype == "uint8"
    total, cost, halved = 0.0, np.array(3, "float32"), np.float32(3)
    total += cost
    halved /= 2
    assert json.dumps([total / 2, cost * 2, halved]) == "[1.5, 6.0, 1.5]" and np.float32(0.1) > 0.1
    cost += 1.0
    labels += np.int64(1)
    assert cost.dtype == "float32" and labels.tolist() == [1, 10, 201, 201] and sum([[1], [2]], []) == [1, 2]


def case_functions_widen_as_operators_do():
    labels = np.array([0, 200], "uint8")
    assert np.where(labels > 0, labels, -1).tolist() == [-1, 200] and np.where(labels)[0].tolist() == [1]
    assert np.subtract(labels[0], 1) == -1 and np.multiply(labels, 300).tolist() == [0, 60000]
    assert pow(labels[1], 2) == np.power(labels[1], 2) == operator.mul(labels[1], 200) == 40000 and pow(2, 5, 7) == 4
    assert divmod(labels[1], -3) == (-67, -1) and np.maximum(np.ones(1, "float32"), np.sqrt(2)).dtype == "float32"
    assert np.add.reduce([1, 2]) == cPickle.loads(cPickle.dumps(np.add))(1, 2) == 3


def case_a_list_of_slices_is_an_index():
    table, index, rows = np.arange(6).reshape(2, 3), [slice(None), 1], [1, 0]
    table[index] /= 2
    assert table[index].tolist() == table[[slice(None)] + [1]].tolist() == [0, 2] and table[rows].shape == (2, 3)


def case_builtins_give_lists():
    assert range(2) + [9] == [0, 1, 9] and zip("ab", [1, 2]) + [0] == [("a", 1), ("b", 2), 0]
    assert map(None, [1], [2, 3]) == [(1, 2), (None, 3)] and np.array(map(float, "12")).shape == (2,)
    assert filter(None, (0, 1)) == (1,) and filter(str.isdigit, "a1") == "1" and reduce(max, xrange(3)) == 2
    assert (round(0.5), round(2.5), round(-1.5), round(2.675, 2)) == (1, 3, -2, 2.67)
    assert type(round(1.2)) is type(math.floor(1.2)) is float and sys.maxint == sys.maxsize
    assert isinstance("a", basestring) and isinstance(np.int64(1), (int, long)) and not hasattr("a", "__iter__")


def case_dicts():
    sizes = OrderedDict([("W", 3), ("b", 4)])
    assert list(sizes.iteritems()) == sizes.items() == [("W", 3), ("b", 4)] and sizes.values() + [5] == [3, 4, 5]
    assert sizes.keys()[0] == sizes.iterkeys().next() == "W" and sizes.has_key("W") and not defaultdict(int).has_key(1)
    for name in sizes.keys():
        del sizes[name]
    assert not sizes and map(dict.keys, [{1: 2}]) == [[1]]


def case_order():
    assert None < 0 < "a" and max(None, -1) == -1 and sorted([2, None, 1]) == [None, 1, 2] and cmp(1, 2) == -1
    words = ["bb", "a", "ccc"]
    words.sort(lambda left, right: len(right) - len(left))
    assert words == ["ccc", "bb", "a"]


def case_classes():
    class Counted(type):
        def __len__(cls):
            return 5

    class Batches(object):
        __metaclass__ = Counted
        left = 3
        multiples = [left * n for n in range(2)]

        def __iter__(self):
            return self

        def next(self):
            if not self:
                raise StopIteration
            self.left -= 1
            return self.left

        def __nonzero__(self):
            return self.left > 0

        def __div__(self, other):
            return "divided"

        def __cmp__(self, other):
            return cmp(self.left, other)

    assert list(Batches()) == [2, 1, 0] and next(Batches()) == 2 and Batches.multiples == [0, 3]
    assert len(Batches) == 5 and Batches() / 2 == "divided" and 2 < Batches() == 3


def case_a_generator_ends_with_its_source():
    def pairs(items):
        while True:
            yield items.next(), next(items)
    assert list(pairs(iter("abc"))) == [("a", "b")]


def case_exceptions():
    try:
        raise ValueError, "bad size"
    except (KeyError, ValueError), error:
        pass
    assert str(error) == error.message == "bad size"
    try:
        raise IOError, (2, "gone"), None
    except StandardError, (number, text):
        assert (number, text) == (2, "gone")


def case_scopes():
    def area(scale, (rows, columns)=(1, 1)):
        return scale * rows * columns
    assert area(2, (3, 4)) == 24 and area(2) == 2 and min([("a", 2), ("b", 1)], key=lambda (name, cost): cost)[0] == "b"
    squares = [n * n for n in range(3)]
    assert n == 2 and squares == [0, 1, 4]
    names = {}
    exec "half = 7 / 2" in names
    assert names["half"] == 3


def case_imports():
    import net.careful
    import tabs
    assert net.Dense is net.layers.Dense and net.Dense.cost == 3 and net.costs.__name__ == "net.costs"
    assert net.careful.HALF == 3.5 and net.careful.costs.__name__ == "costs"
    assert tabs.total == 8 and tabs.text == "\n\ta"


def case_files():
    with open("words.txt", "w") as stream:
        stream.write("café au\n")
        print >>stream, "lait"
    assert [line.split() for line in open("words.txt", "rb")] == [["café", "au"], ["lait"]]
    assert file("words.txt").readline().decode("utf-8") == u"café au\n"
    with gzip.open("digits.gz", "wb") as stream:
        stream.write(struct.pack(">i", 200) + "\xff\x00")
    with gzip.open("digits.gz") as stream:
        assert struct.unpack(">i", stream.read(4)) == (200,)
        data = stream.read()
    assert map(ord, data) == np.fromstring(data, "uint8").tolist() == [255, 0]


def case_pickles():
    with open("weights.pkl", "w") as stream:
        pickle.dump({"W": np.arange(3.0)}, stream)
    assert cPickle.load(open("weights.pkl"))["W"].tolist() == [0, 1, 2]
    written = (
        "(dp1\nS'caf\\xc3\\xa9'\ncnumpy.core.multiarray\n_reconstruct\np2\n(cnumpy\nndarray\np3\n(I0\ntS'b'\ntRp4\n(I1\n"
        "(I2\ntcnumpy\ndtype\np5\n(S'f4'\nI0\nI1\ntRp6\n(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        "S'\\x00\\x00\\xc0?\\x00\\x00\\x00\\xc0'\ntbs."
    )
    weights = cPickle.loads(cPickle.dumps(cPickle.loads(written), -1))
    assert weights["café"].tolist() == [1.5, -2] and weights["café"].dtype == "float32"


def case_ragged_arrays():
    sentences = np.array([[1, 2], [3]])
    np.savez("history.npz", sentences=sentences, options={"rate": 1})
    saved = np.load("history.npz", allow_pickle=True)
    assert sentences.dtype == object and saved["sentences"].tolist() == [[1, 2], [3]]


def case_functions_can_be_pickled():
    smallest, floor, array = cPickle.loads(cPickle.dumps((min, math.floor, np.array)))
    assert smallest(None, 1) is None and repr(floor(1.5)) == "1.0" and array([[1], []]).dtype == object


def case_a_temporary_file_takes_text():
    with tempfile.NamedTemporaryFile() as temporary:
        temporary.write("a")
        print >>temporary, "b"
        temporary.flush()
        assert open(temporary.name).read() == "ab\n"


def case_a_count_of_points_may_be_a_float():
    assert np.linspace(0, 1, np.sqrt(9)).tolist() == [0, 0.5, 1]


def case_an_index_with_none_drops_the_broadcastable_axes_that_it_does_not_name():
    import theano.tensor as T
    assert [T.col()[:, None].ndim, T.col()[:, np.newaxis].ndim, T.col()[:, None, :].ndim] == [2, 2, 3]
    assert np.ones((3, 1))[:, None].shape == (3, 1, 1) and {None: 1}[None] == 1


def case_a_seed_shuffles_as_it_did():
    random.seed(1)
    order = range(6)
    random.shuffle(order)
    assert (order, random.randint(0, 99), random.choice("abcdef")) == ([1, 2, 5, 3, 4, 0], 44, 'd')


def case_a_generator_of_ones_own_draws_as_it_did():
    order, other = range(8), range(8)
    random.Random(42).shuffle(order)
    random.shuffle(other, random.Random(np.int64(42)).random)
    assert order == other == [6, 4, 3, 2, 7, 1, 0, 5] and random.Random(42).randint(0, 99.0) == 63
    assert random.Random(0).sample(np.arange(9), 3) == [7, 6, 2] and random.Random(0).sample(set(range(9)), 2) == [7, 6]
    random.seed("split")
    assert random.randrange(10 ** 6) == random.Random("split").randrange(10 ** 6) == 831961


def case_a_traceback_shows_the_line_as_it_was_written():
    try:
        print 1 / 0, "never"
    except ZeroDivisionError:
        assert 'print 1 / 0, "never"' in traceback.format_exc()


if __name__ == "__main__":
    cases, failed = [case for name, case in sorted(globals().items()) if name.startswith("case_")], 0
    for case in cases:
        try:
            case()
        except Exception:
            failed += 1
            traceback.print_exc()
    print len(cases) - failed, "passed,", failed, "failed"
    sys.exit(failed)
