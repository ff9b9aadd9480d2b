// Max pooling and its gradient, on (batch, *spatial, channels).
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
          EXPECT(std::max<int64_t>(first, 0) < std::min(first + geometry[axis], size));  // no window is all padding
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
INLINE void Window(const int64_t* taps, int count, int64_t channels, const float* x, float* y, float* dx) {
  Floats best = Load(x + taps[0], channels);
  Integers winner{};
  for (int tap = 1; tap < count; ++tap) {
    const Floats value = Load(x + taps[tap], channels);
    const Integers better = (value > best) | (value != value);
    best = better ? value : best;
    winner = better ? Integers{} + tap : winner;
  }
  if (!dx) return Store(y, best, channels);
  const Floats pooled = Load(y, channels);
  for (int tap = 0; tap < count; ++tap)
    Store(dx + taps[tap], Load(dx + taps[tap], channels) + (winner == tap ? pooled : Floats{}), channels);
}

void Example(const Windows& windows, int64_t channels, const float* x, float* y, float* dx) {
  for (size_t window = 0; window + 1 < windows.starts.size(); ++window, y += channels) {
    const int64_t* taps = &windows.taps[windows.starts[window]];
    const int count = windows.starts[window + 1] - windows.starts[window];
    EachVector(channels, [&](int64_t c, int64_t lanes) { Window(taps, count, lanes, x + c, y + c, dx ? dx + c : dx); });
  }
}

void EachExample(Pool& pool, const Input& x, const Input& y, float* dx, Ints geometry) {
  const size_t rank = geometry.size() / 3 + 2;
  EXPECT(geometry.size() % 3 == 0 && HasRank(x, rank) && HasRank(y, rank));
  EXPECT(x.dimensions()[0] == y.dimensions()[0] && Width(x) == Width(y));
  const Windows windows(x.dimensions(), y.dimensions(), geometry);
  const int64_t batch = x.dimensions()[0], x_row = x.element_count() / batch, y_row = y.element_count() / batch;
  ParallelRows(pool, batch, 8 * x.element_count(), [&](Range rows) {
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      if (dx) std::fill_n(dx + row * x_row, x_row, 0.0f);
      Example(windows, x.dimensions().back(), x.typed_data() + row * x_row, y.typed_data() + row * y_row,
              dx ? dx + row * x_row : dx);
    }
  });
}

void Maxima(Pool pool, Input x, Output y, Ints geometry) { EachExample(pool, x, *y, nullptr, geometry); }

void ToMaxima(Pool pool, Input x, Input y, Output dx, Ints geometry) {
  EXPECT(AreAlike(*dx, x));
  EachExample(pool, x, y, dx->typed_data(), geometry);
}

}  // namespace

FRAMEWORK_HANDLER(maximum, Maxima, IN OUT NUMBERS(geometry));
FRAMEWORK_HANDLER(to_maxima, ToMaxima, IN IN OUT NUMBERS(geometry));

}  // namespace framework
