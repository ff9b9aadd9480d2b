// Convolution and its two gradients. Images are (batch, *spatial, channels), kernels (*spatial, inputs, filters).
#include "runtime.h"
#include "sparse.h"

namespace framework {
namespace {

enum Result { kOutput, kInputGradient, kKernelGradient };

// oneDNN names the axes batch, channels, *spatial, whatever their order in memory.
Layout ImageLayout(Ints shape, int64_t rows) {
  Dims dims{rows, shape.back()}, strides(shape.size(), 1);
  dims.insert(dims.end(), shape.begin() + 1, shape.end() - 1);
  strides[0] = shape.back();
  for (size_t axis = dims.size() - 1; axis > 1; --axis) strides[axis] = strides[0], strides[0] *= dims[axis];
  return Layout(dims, kFloat, strides);
}

// It names a kernel's axes [groups,] filters, inputs, *spatial.
Layout KernelLayout(Ints shape, int64_t groups) {
  int64_t rank = shape.size() - 2, inputs = shape[rank], filters = shape.back();
  Dims dims{filters / groups, inputs}, strides(shape.size(), 1);
  dims.insert(dims.end(), shape.begin(), shape.begin() + rank);
  strides[1] = filters;
  for (int64_t axis = rank + 1, step = inputs * filters; axis > 1; step *= dims[axis--]) strides[axis] = step;
  if (groups > 1) dims.insert(dims.begin(), groups), strides.insert(strides.begin(), filters / groups);
  return Layout(dims, kFloat, strides);
}

// `geometry` is stride, gaps between taps, padding before and padding after, each for every spatial axis.
Primitive Make(Result result, int64_t rows, Ints x_shape, Ints kernel_shape, Ints y_shape, Ints geometry) {
  size_t rank = x_shape.size() - 2;
  auto row = [&](int i) { return Dims(geometry.begin() + i * rank, geometry.begin() + (i + 1) * rank); };
  Dims stride = row(0), gaps = row(1), before = row(2), after = row(3);
  Layout x = ImageLayout(x_shape, rows), y = ImageLayout(y_shape, rows);
  Layout kernel = KernelLayout(kernel_shape, x_shape.back() / kernel_shape[rank]);
  Layout any(kernel.get_dims(), kFloat, dnnl::memory::format_tag::any);
  auto direct = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(Engine(), dnnl::prop_kind::forward_training, direct, x, any, y,
                                                    stride, gaps, before, after, Attributes());
  if (result == kOutput) return {forward, {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, kernel}, {DNNL_ARG_DST, y, true}}};
  if (result == kInputGradient)
    return {dnnl::convolution_backward_data::primitive_desc(Engine(), direct, x, any, y, stride, gaps, before, after,
                                                            forward, Attributes()),
            {{DNNL_ARG_DIFF_SRC, x, true}, {DNNL_ARG_WEIGHTS, kernel}, {DNNL_ARG_DIFF_DST, y}}};
  return {dnnl::convolution_backward_weights::primitive_desc(Engine(), direct, x, any, y, stride, gaps, before, after,
                                                             forward, Attributes()),
          {{DNNL_ARG_SRC, x}, {DNNL_ARG_DIFF_WEIGHTS, kernel, true}, {DNNL_ARG_DIFF_DST, y}}};
}

template <Result result>
ffi::Error Convolve(ffi::ThreadPool pool, Input left, Input right, Output out, Ints geometry) {
  const Input& x = result == kInputGradient ? *out : left;
  const Input& kernel = result == kKernelGradient ? *out : right;
  const Input& y = result == kOutput ? *out : result == kInputGradient ? left : right;
  int64_t batch = x.dimensions()[0], x_row = x.element_count() / batch, y_row = y.element_count() / batch;
  int64_t windows = y_row / y.dimensions().back();
  // Each part passes over a whole kernel of its own, so it should have a good many windows to use it on.
  int64_t parts = std::min(Parts(pool, batch, windows * kernel.element_count()), 1 + batch * windows / 32);
  // XLA may be keeping some threads busy. Several parts to a thread let those that come late still take a share.
  int64_t work = batch * windows * kernel.element_count();
  parts *= std::clamp<int64_t>(std::min({batch, batch * windows / 512, work / 10'000'000}) / parts, 1, 4);
  PartialSums sums(out, result == kKernelGradient ? parts : 1);
  auto status = Parallel(pool, parts, batch, [&](int64_t part, int64_t first, int64_t rows) {
    Dims key{rows};
    for (Ints each : {x.dimensions(), kernel.dimensions(), geometry}) key.insert(key.end(), each.begin(), each.end());
    float *x_part = x.typed_data() + first * x_row, *y_part = y.typed_data() + first * y_row;
    float* weights = result == kKernelGradient ? sums[part] : kernel.typed_data();
    if (result != kOutput && Sparse::Suits(x.dimensions(), kernel.dimensions(), y_part, rows * windows)) {
      auto sparse = Cached(key, [&] { return Sparse(x.dimensions(), kernel.dimensions(), y.dimensions(), geometry); });
      if (result == kKernelGradient) return sparse->KernelGradient(rows, x_part, weights, y_part);
      return sparse->InputGradient(rows, x_part, weights, y_part);
    }
    auto primitive =
        Cached(key, [&] { return Make(result, rows, x.dimensions(), kernel.dimensions(), y.dimensions(), geometry); });
    (*primitive)({x_part, weights, y_part});
  });
  return status.success() && result == kKernelGradient ? sums.Add(pool) : status;
}

}  // namespace

#define ARGUMENTS .Arg<Input>().Arg<Input>().Ret<Input>().Attr<Ints>("geometry")
FRAMEWORK_HANDLER(output, Convolve<kOutput>, ARGUMENTS);
FRAMEWORK_HANDLER(input_gradient, Convolve<kInputGradient>, ARGUMENTS);
FRAMEWORK_HANDLER(kernel_gradient, Convolve<kKernelGradient>, ARGUMENTS);

}  // namespace framework
