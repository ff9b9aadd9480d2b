"""Programs that were written for a GPU."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from scipy.signal import convolve, correlate
from theano.gpuarray import dnn as new_dnn
from theano.sandbox.cuda import basic_ops, blas, dnn

rng = np.random.RandomState(0)
IMAGES, FILTERS, MAPS = rng.randn(2, 3, 6, 6), rng.randn(4, 3, 3, 3), rng.randn(2, 4, 3, 3)


def expected(slide, images=IMAGES, filters=FILTERS):
    """With a padding of 1 and a stride of 2."""
    padded = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.array(
        [[slide(image, one[::-1] if slide is convolve else one, "valid")[0] for one in filters] for image in padded]
    )[..., ::2, ::2]


@pytest.mark.parametrize(("mode", "slide"), [("conv", convolve), ("cross", correlate)])
def test_cudnns_convolution_and_its_gradients(mode, slide):
    x, W, y = map(theano.shared, (IMAGES, FILTERS, MAPS))
    desc = dnn.GpuDnnConvDesc(border_mode=(1, 1), subsample=(2, 2), conv_mode=mode)(x.shape, W.shape)
    room = basic_ops.gpu_alloc_empty(*dnn.GpuDnnConv.get_out_shape(x.shape, W.shape, (1, 1), (2, 2)))
    results = [
        dnn.dnn_conv(x, W, (1, 1), (2, 2), mode),
        new_dnn.dnn_conv(x, W, "half", (2, 2), (1, 1), mode, algo="time_once"),
        dnn.GpuDnnConv()(basic_ops.gpu_contiguous(x), W, room, desc),
        (dnn.GpuDnnConv()(x, W, y, desc, 2, -1) + y) / 2,
        blas.GpuCorrMM(subsample=(2, 2), pad=(1, 1))(x, W[:, :, ::-1, ::-1] if mode == "conv" else W),
        dnn.GpuDnnConvGradI()(W, y, basic_ops.gpu_alloc_empty(*IMAGES.shape), desc),
        new_dnn.dnn_gradinput(W, y, x.shape, 1, (2, 2), conv_mode=mode),
        dnn.GpuDnnConvGradW()(x, y, basic_ops.GpuAllocEmpty()(*FILTERS.shape), desc),
        new_dnn.dnn_gradweight(x, y, W.shape, 1, (2, 2), conv_mode=mode),
    ]
    results = theano.function([], results)()
    np.testing.assert_allclose(results[:5], [expected(slide)] * 5)
    # The maps are linear in each operand, so a gradient's product with a direction follows from that direction's maps.
    for gradient, name in zip(results[5:], ["images", "images", "filters", "filters"], strict=True):
        direction = rng.randn(*gradient.shape)
        assert (gradient * direction).sum() == pytest.approx((expected(slide, **{name: direction}) * MAPS).sum())


def test_cudnns_pooling_and_batch_norm():
    x, ones = theano.shared(np.array([[[[1.0, 1, 0, 4]]]])), np.ones((1, 1, 1, 1))
    largest = dnn.dnn_pool(x, (1, 2))
    means = [dnn.dnn_pool(x, (1, 2), (1, 2), mode, (0, 1)) for mode in ("average", "average_exc_pad")]
    trained, mean, _ = dnn.dnn_batch_normalization_train(x, 2 * ones, ones, mode="spatial", epsilon=1.75)
    tested = new_dnn.dnn_batch_normalization_test(x, 2 * ones, ones, mean, 2.25 * ones, "spatial", 1.75)
    results = theano.function([], [largest, T.grad(largest.sum(), x), *means, trained, tested])()
    wanted = [[1, 1, 4], [1, 1, 0, 1], [0.5, 0.5, 2], [1, 0.5, 4], *[[0.5, 0.5, -0.5, 3.5]] * 2]
    assert [result.ravel().round(6).tolist() for result in results] == wanted


def test_a_module_may_define_gpu_ops_that_it_does_not_use():
    from theano.gof import ParamsType
    from theano.gpuarray.basic_ops import GpuKernelBase, as_gpuarray_variable
    from theano.gpuarray.fp16_help import work_dtype
    from theano.gpuarray.opt import op_lifter
    from theano.gpuarray.subtensor import GpuAdvancedSubtensor1
    from theano.gpuarray.type import GpuArrayType, gpu_context_type

    class Lookup(GpuKernelBase, GpuAdvancedSubtensor1, theano.Op):
        params_type = ParamsType(context=gpu_context_type)

        def make_node(self, x):
            return theano.Apply(self, [as_gpuarray_variable(x, None)], [GpuArrayType(work_dtype, ())()])

    lifted = op_lifter([T.AdvancedSubtensor1])(Lookup)()
    assert not isinstance(T.vector().type, GpuArrayType)
    with pytest.raises(RuntimeError, match=r"gpuarray\.type\.GpuArrayType: it requires a GPU"):
        lifted(T.vector())
