def test_nothing_is_patched_until_it_is_asked_for(python):
    script = """
        import importlib.util, numpy, pytensor, pytensor.tensor as T, pytest
        import framework
        assert importlib.util.find_spec("theano") is None
        policy = pytensor.config.cast_policy
        import framework.compat
        assert (pytensor.config.floatX, pytensor.config.cast_policy) == ("float64", policy)
        pytest.raises(TypeError, bool, T.vector())
        import theano
        assert T.vector() and theano.tensor.vector().dtype == "float32"
        assert "float" not in vars(numpy)
    """
    python("-c", script, THEANO_FLAGS="floatX=float32")


def test_every_name_resolves_and_a_missing_one_gives_advice(python, tmp_path):
    (tmp_path / "lasagne" / "layers").mkdir(parents=True)
    (tmp_path / "lasagne" / "layers" / "dnn.py").touch()
    script = """
        import importlib, pytest
        import framework.compat
        from framework.compat.namespace import MODULES
        for name in MODULES:
            importlib.import_module(name)
            exec(f"from {name} import *", {})

        import theano, theano.tensor as T
        from theano.compat.six.moves import cPickle, xrange
        from theano.compat.six.moves.urllib.parse import quote
        assert T.var(T.vector()).ndim == 0 and quote(" ") == "%20"
        with pytest.raises(AttributeError, match="does not provide theano.scan_checkpoints: use theano.scan"):
            theano.scan_checkpoints
        with pytest.raises(ImportError, match="does not provide theano.tensor.nnet.ConvOp: use .*conv2d"):
            from theano.tensor.nnet import ConvOp
        with pytest.raises(ImportError, match="framework.weights.read_arrays"):
            from theano.misc.pkl_utils import CompatUnpickler

        from theano.sandbox.cuda import cuda_available, dnn
        assert not (cuda_available or dnn.dnn_available() or theano.gpuarray.pygpu) and theano.config.device == "cpu"
        pytest.raises(RuntimeError, dnn.RNNBlock).match("dnn.RNNBlock: it requires a GPU")
        import lasagne.layers.dnn
        assert dnn.dnn_available() and theano.sandbox.cuda.cuda_enabled and theano.config.device == "gpu"
    """
    python("-W", "error", "-c", script, THEANO_FLAGS="device=gpu0")


def test_flags_and_modes(python, tmp_path):
    (tmp_path / "rc").write_text(
        "[global]\nfloatx = float32\nallow_gc = False\nopenmp = False\n[nvcc]\nfastmath = True\n"
    )
    script = """
        import numpy, pytest, framework.compat, theano, theano.tensor as T
        from theano.compile.nanguardmode import NanGuardMode
        config, x = theano.config, T.vector()
        assert (x.dtype, config.allow_gc, config.openmp, config.nvcc.fastmath) == ("float32", False, True, True)
        assert config.dnn.conv.algo_fwd == "time_once"
        with theano.change_flags(floatX="float64", on_unused_input="ignore"):
            assert theano.function([x], T.constant(0.1))([1]).dtype == "float64"
        assert (config.floatX, config.on_unused_input) == ("float32", "raise")
        pytest.raises(AttributeError, setattr, config, "floatx", "float64")
        with pytest.warns(UserWarning, match="compute_test_value has no effect"):
            config.compute_test_value = "warn"

        y = T.scalar()
        guarded = theano.function([x, theano.Param(y, default=1)], T.log(x * y), mode=NanGuardMode())
        assert guarded([1]) == 0
        pytest.raises(AssertionError, guarded, [-1]).match("NaN detected in an output")
        pytest.raises(ValueError, theano.function, [x], x, mode="FASTRUN")
        assert "Log" in theano.printing.debugprint(guarded, file="str")

        count = theano.shared(0)
        theano.function([], count, updates={count: count + 1}).copy(delete_updates=True)()
        assert count.get_value() == 0
        theano.gradient.verify_grad(T.tanh, [numpy.ones(2)], rng=numpy.random.RandomState(0))
        with pytest.raises(theano.gradient.GradientError):
            T.verify_grad(lambda v: theano.gradient.grad_scale(v, 2), [numpy.ones(2)], rng=numpy.random.RandomState(0))
    """
    python("-c", script, THEANORC="rc", THEANO_FLAGS="openmp=1,dnn.conv.algo_fwd=time_once,optimizer=fast_compile")


def test_givens_run_on_xla_and_shared_values_stay_coherent_with_the_fallback(python):
    script = """
        import warnings, numpy, pytest, framework.compat, theano, theano.tensor as T
        data, total, i, x = theano.shared(numpy.arange(6.0)), theano.shared(0.0), T.lscalar(), T.vector()
        add = theano.function([i], 2 * x, updates={total: total + x.sum()}, givens={x: data[i * 2 : (i + 1) * 2]})
        grow = theano.function([], updates={total: total + data.nonzero()[0].sum()})
        add(0)[:] = 0
        with pytest.warns(UserWarning, match="runs in Python, not XLA"):
            grow()
        assert add(2).tolist() == [8, 10] and total.get_value() == 16 + 9
    """
    python("-W", "error", "-c", script)
