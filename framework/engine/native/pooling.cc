// Max pooling and its gradient, on (batch, *spatial, channels).
//
// These are plain loops: oneDNN's own max pooling passes over NaN, which would hide a diverged run.
#include "runtime.h"

namespace framework {
namespace {

// The windows of one example, as the offsets of their taps in it. Taps on the padding are left out.
struct Windows {
  std::vector<int64_t> taps{0}, starts{0, 1};

  // `geometry` is kernel, stride and padding before, each for every spatial axis.
  Windows(Ints x_shape, Ints y_shape, Ints geometry) {
    for (size_t axis = 0, rank = x_shape.size() - 2; axis < rank; ++axis) {
      std::vector<int64_t> outer = std::exchange(taps, {}), outer_starts = std::exchange(starts, {0});
      int64_t size = x_shape[axis + 1];
      for (size_t window = 0; window + 1 < outer_starts.size(); ++window)
        for (int64_t i = 0; i < y_shape[axis + 1]; ++i) {
          int64_t first = i * geometry[rank + axis] - geometry[2 * rank + axis];
          for (int64_t tap = outer_starts[window]; tap < outer_starts[window + 1]; ++tap)
            for (int64_t at = std::max<int64_t>(first, 0); at < std::min(first + geometry[axis], size); ++at)
              taps.push_back(outer[tap] * size + at);
          starts.push_back(taps.size());
        }
    }
    for (auto& tap : taps) tap *= x_shape.back();
  }
};

// Some channels of one window. Without `dx`, writes their maxima to `y`; with it, adds `y` at each first maximum.
template <int lanes>
__attribute__((always_inline)) inline void Window(const int64_t* taps, int count, const float* x, float* y, float* dx) {
  typedef float Floats __attribute__((vector_size(4 * lanes), aligned(4)));
  typedef int Numbers __attribute__((vector_size(4 * lanes)));
  Floats best = *reinterpret_cast<const Floats*>(x + taps[0]), &pooled = *reinterpret_cast<Floats*>(y);
  Numbers winner{};
  for (int tap = 1; tap < count; ++tap) {
    Floats value = *reinterpret_cast<const Floats*>(x + taps[tap]);
    Numbers better = (value > best) | (value != value);
    best = better ? value : best;
    winner = better ? Numbers{} + tap : winner;
  }
  if (!dx) pooled = best;
  for (int tap = 0; dx && tap < count; ++tap)
    *reinterpret_cast<Floats*>(dx + taps[tap]) += winner == tap ? pooled : Floats{};
}

__attribute__((target_clones("avx2", "default")))
void Example(const Windows& windows, int64_t channels, const float* x, float* y, float* dx) {
  for (size_t window = 0; window + 1 < windows.starts.size(); ++window, y += channels) {
    const int64_t* taps = &windows.taps[windows.starts[window]];
    int count = windows.starts[window + 1] - windows.starts[window];
    int64_t c = 0;
    for (; c + 8 <= channels; c += 8) Window<8>(taps, count, x + c, y + c, dx ? dx + c : dx);
    for (; c < channels; ++c) Window<1>(taps, count, x + c, y + c, dx ? dx + c : dx);
  }
}

ffi::Error Pool(ffi::ThreadPool& pool, const Input& x, const Input& y, float* dx, Ints geometry) {
  Dims key;
  for (Ints each : {x.dimensions(), y.dimensions(), geometry}) key.insert(key.end(), each.begin(), each.end());
  auto windows = Cached(key, [&] { return Windows(x.dimensions(), y.dimensions(), geometry); });
  int64_t batch = x.dimensions()[0], x_row = x.element_count() / batch, y_row = y.element_count() / batch;
  return Parallel(pool, Parts(pool, batch, 8 * x_row), batch, [&](int64_t, int64_t first, int64_t rows) {
    for (int64_t row = first; row < first + rows; ++row) {
      if (dx) std::fill_n(dx + row * x_row, x_row, 0.0f);
      Example(*windows, x.dimensions().back(), x.typed_data() + row * x_row, y.typed_data() + row * y_row,
              dx ? dx + row * x_row : dx);
    }
  });
}

ffi::Error Maximum(ffi::ThreadPool pool, Input x, Output y, Ints geometry) {
  return Pool(pool, x, *y, nullptr, geometry);
}

ffi::Error ToMaxima(ffi::ThreadPool pool, Input x, Input y, Output dx, Ints geometry) {
  return Pool(pool, x, y, dx->typed_data(), geometry);
}

}  // namespace

FRAMEWORK_HANDLER(maximum, Maximum, .Arg<Input>().Ret<Input>().Attr<Ints>("geometry"));
FRAMEWORK_HANDLER(to_maxima, ToMaxima, .Arg<Input>().Arg<Input>().Ret<Input>().Attr<Ints>("geometry"));

}  // namespace framework
