import pytest

OLD_PROGRAM = """
import cPickle, collections, inspect, os, sys
os.environ["THEANO_FLAGS"] = "floatX=float32"
import numpy as np
import theano
import neighbour

class Model(object):
    pass

assert __name__ == "__main__" and isinstance(cPickle.loads(cPickle.dumps(Model())), Model)
assert isinstance([], collections.Iterable) and inspect.getargspec(lambda a, b=1: a).defaults == (1,)
rate = theano.shared(np.cast[theano.config.floatX](0.5))
print(sys.argv[1:], rate.dtype, [np.float32(np.product(list(xrange(1, 4))))], np.zeros(1, np.int).dtype)
"""


@pytest.mark.parametrize("target", [["old/train.py"], ["-m", "train"]])
def test_an_old_program_runs_unchanged(python, tmp_path, target):
    folder = tmp_path if "-m" in target else tmp_path / "old"
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(OLD_PROGRAM)
    (folder / "neighbour.py").touch()
    assert python("-m", "framework.compat", *target, "-m", "2").strip() == "['-m', '2'] float32 [6.0] int64"


def test_a_missing_script_is_named(python):
    assert "Cannot run absent.py" in python("-m", "framework.compat", "absent.py", status=1)


def test_a_scalar_that_numpy_1_would_have_widened_does_not_wrap_round(python):
    source = "import numpy, warnings; warnings.filterwarnings('ignore'); numpy.exp([1e9]); 2 * numpy.uint8(0) - 1"
    error = python("-m", "framework.compat", "-c", source, status=1)
    assert "in scalar subtract" in error and "Wrap the scalar in int()" in error
