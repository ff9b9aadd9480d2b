"""Names and behaviour that real libraries needed, of Theano and of the packages around it."""

import importlib.metadata
import io
import os
import random

import numpy as np
import pytest
import theano
import theano.tensor as T


@pytest.mark.parametrize("step", [lambda x: np.arange(3.0), lambda x: x.reshape((-1, 3)).mean(axis=0)])
def test_a_default_update_may_have_a_known_size(step):
    x, total = T.dvector(), theano.shared(np.zeros(3))
    total.default_update = total + step(x)
    f = theano.function([x], total.sum() + x.sum())
    assert [f([0, 1, 2]) for _ in range(2)] == [3, 6] and total.get_value().tolist() == [0, 2, 4]


def test_a_running_mean_after_a_convolution():
    rng = np.random.RandomState(0)
    images, gains = rng.randn(4, 1, 5, 5) + 1, rng.randn(3, 1, 1, 1)
    x, average = T.dtensor4(), theano.shared(np.zeros(3))
    mean = T.nnet.conv2d(x, theano.shared(gains), (None, 1, 5, 5), (3, 1, 1, 1)).mean(axis=(0, 2, 3))
    alias = theano.clone(average, share_inputs=False)
    alias.default_update = 0.75 * alias + 0.25 * mean
    theano.function([x], mean + 0 * alias)(images)
    np.testing.assert_allclose(average.get_value(), 0.25 * images.mean() * gains.ravel())


def test_an_index_that_theano_gave_fewer_axes_is_refused():
    with pytest.raises(IndexError, match="the last 1 broadcastable axes"):
        T.col()[:, None]
    assert T.col()[:, None, ...].ndim == T.col()[:, None, :].ndim == T.matrix()[:, None].ndim == 3


def test_squeezing_an_axis_that_theano_kept_is_refused():
    table = T.vector().reshape((1, 3, 4))
    with pytest.raises(ValueError, match=r"axis 0 of .* has a size of 1 by a slice"):
        (2 * table[0, :1]).squeeze()
    assert T.squeeze(table[:, :2]).ndim == table[:, :1].squeeze(axis=1).ndim == 2


def test_div_proxy_and_xlogy0():
    k, x = T.ivector(), T.dvector()
    f = theano.function([k, x], [T.div_proxy(k, 2), T.div_proxy(x, 2), T.xlogx.xlogy0(x, x)])
    np.testing.assert_allclose(f([7, -7], [0, 3]), [[3, -4], [0, 1.5], [0, 3 * np.log(3)]])


def test_packaging_tools_find_theano():
    import pkg_resources

    found = pkg_resources.get_distribution("Theano")
    assert found.version == importlib.metadata.version("Theano") == theano.__version__
    assert os.path.isdir(os.path.join(pkg_resources.get_distribution("numpy").location, "numpy"))


def test_the_state_of_a_draw_is_told_from_a_param():
    from theano.tensor.shared_randomstreams import RandomStateSharedVariable, RandomStreams

    W = theano.shared(np.ones(2))
    inputs = theano.gof.graph.inputs([RandomStreams(1).normal((2,)) * W])
    shared = [variable for variable in inputs if isinstance(variable, theano.compile.SharedVariable)]
    assert len(shared) == 2 and [v for v in shared if not isinstance(v, RandomStateSharedVariable)] == [W]


def test_a_name_of_a_back_end_imports_and_says_so_when_called():
    from platoon.channel import Worker
    from theano.gof import local_optimizer
    from theano.sandbox.cuda import mem_info

    with pytest.raises(RuntimeError, match="requires a GPU"):
        mem_info()
    with pytest.raises(RuntimeError, match="requires a GPU"):
        Worker(control_port=1)
    with pytest.raises(RuntimeError, match="C back end"):
        local_optimizer([])


def test_small_helpers(tmp_path):
    from theano.gof import compilelock
    from theano.gof.op import debug_assert, get_debug_values

    assert get_debug_values(T.matrix()) == []
    with pytest.raises(AssertionError):
        debug_assert(False)
    assert T.nnet.conv.ConvOp.getOutputShape((8, 9), (3, 3), (1, 2), "valid") == (6, 4)
    assert isinstance(theano.sparse.csr_matrix(), theano.sparse.SparseVariable)
    compilelock.get_lock(str(tmp_path / "lock"))
    compilelock.release_lock()
    with pytest.raises(RuntimeError):
        compilelock.release_lock()


def test_monitor_mode_sees_each_node():
    seen, x = [], T.dvector()
    mode = theano.compile.MonitorMode(post_func=lambda position, node, step: seen.append(step.outputs[0][0].tolist()))
    assert theano.function([x], T.exp(x).sum(), mode=mode)([0, 0]) == 2 and seen == [[1, 1], 2]


def test_record_mode_finds_a_run_that_differs():
    from theano.tests.record import MismatchError, Record, RecordMode

    x, log = T.dvector(), io.StringIO()
    theano.function([x], T.exp(x), mode=RecordMode(Record(log)))([1])
    replay = theano.function([x], T.exp(x), mode=RecordMode(Record(io.StringIO(2 * log.getvalue()), replay=True)))
    replay([1])
    with pytest.raises(MismatchError):
        replay([2])


def test_a_profile_counts_calls():
    x, profile = T.dscalar(), theano.compile.ProfileStats(atexit_print=False)
    f = theano.function([x], x + 1, profile=profile)
    assert (f(1), f(2), profile.fct_callcount) == (2, 3, 2)


@pytest.mark.filterwarnings("ignore:scipy.misc is deprecated")
def test_names_that_numpy_and_scipy_removed(tmp_path):
    import scipy
    from scipy.misc import imread, imresize, imsave, logsumexp

    assert np.in1d([[1, 2]], [2]).tolist() == [False, True] and np.asfarray([1]).dtype == np.float_
    assert scipy.zeros(2).tolist() == [0, 0] and logsumexp([0, 0]) == pytest.approx(np.log(2))
    imsave(tmp_path / "ramp.png", np.array([[0.0, 0.5], [0.25, 1.0]]))
    assert imread(tmp_path / "ramp.png").tolist() == [[0, 128], [64, 255]]
    assert imresize(np.array([[1, 2]], "uint8"), (1, 4), "nearest").tolist() == [[1, 1, 2, 2]]


def test_arguments_and_modules_that_were_dropped():
    import joblib
    import sklearn.externals.joblib
    from sklearn.externals.six import moves

    assert sklearn.externals.joblib is joblib and moves.xrange is range
    assert np.hstack(map(np.arange, (1, 2))).tolist() == [0, 0, 1] and np.stack(iter([[1], [2]]), 1).shape == (1, 2)
    order = [0, 1, 2, 3]
    random.shuffle(order, lambda: 0.0)
    assert order == [1, 2, 3, 0] and random.sample({5}, 1) == [5]


def test_pkl_utils_keeps_variables_and_names_their_arrays(tmp_path):
    from theano.misc import pkl_utils

    first, second = theano.shared(np.ones(2), "layer.W"), theano.shared(np.zeros(3), "layer.W")
    with open(tmp_path / "model.zip", "wb") as stream:
        pkl_utils.dump([first, second, first], stream)
    loaded = pkl_utils.load(tmp_path / "model.zip")
    assert loaded[0] is loaded[2] and (2 * loaded[0]).eval().tolist() == [2, 2]
    with np.load(tmp_path / "model.zip") as arrays:
        assert arrays["layer.W"].tolist() == [1, 1] and arrays["layer.W_2"].tolist() == [0, 0, 0]


def test_the_state_of_mrg_streams_can_be_put_back():
    from theano.sandbox.rng_mrg import MRG_RandomStreams

    first, second = MRG_RandomStreams(1), MRG_RandomStreams(2)
    second.rstate = first.rstate
    assert (first.uniform((3,)).eval() == second.uniform((3,)).eval()).all()
