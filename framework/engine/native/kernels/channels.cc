// Sums and affine maps for each channel of (rows, channels), of which batch normalization and its gradient consist.
#include "runtime.h"

namespace framework {
namespace {

// Rows are taken in pieces that stay in the first-level cache, and summed by pieces, which also keeps the error small.
struct Table {
  int64_t channels, rows, piece;

  explicit Table(const Input& x)
      : channels(Width(x)), rows(x.element_count() / channels), piece(std::clamp<int64_t>(2048 / channels, 8, 128)) {}

  int64_t PartsFor(const Pool& pool, int64_t work_per_entry) const {
    return Parts(pool, rows, work_per_entry * rows * channels);
  }

  // Calls f(offset of a piece's first row, its rows, first channel, channels) for each vector of channels.
  template <typename F>
  INLINE void EachColumn(Range some, F f) const {
    for (int64_t row = some.first; row < some.end(); row += piece) {
      const int64_t count = std::min(piece, some.end() - row);
      EachVector(channels, [&](int64_t c, int64_t lanes) INLINED { f(row, count, c, lanes); });
    }
  }

  // The sum of term(offset) down a column, in several chains, since each addition waits for the one before.
  template <typename F>
  INLINE Floats Down(int64_t row, int64_t count, int64_t c, F term) const {
    Floats sums[4] = {};
    int64_t at = row * channels + c;
    for (; count >= 4; count -= 4) {
      UNROLLED for (int i = 0; i < 4; ++i, at += channels) sums[i] += term(at);
    }
    for (; count; --count, at += channels) sums[0] += term(at);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
};

void ColumnSums(Pool pool, Input x, Output result) {
  const Table table(x);
  EXPECT(Entries(*result) == table.channels);
  const int64_t parts = table.PartsFor(pool, 6);
  const PartialSums sums(result, parts);
  const float* values = x.typed_data();
  Parallel(pool, parts, [&](int64_t part) {
    std::fill_n(sums[part], table.channels, 0.0f);
    table.EachColumn(
        Range{0, table.rows}.Part(part, parts), [&](int64_t row, int64_t count, int64_t c, int64_t lanes) INLINED {
          Accumulate(sums[part] + c, table.Down(row, count, c, [&](int64_t at) { return Load(values + at, lanes); }),
                     lanes);
        });
  });
  sums.Add(pool);
}

// The sum of some values, and of their squared distances from their mean, to which those of more can be added.
template <typename T>
INLINE void Merge(T& total, T& squares, float count, T more_total, T more_squares, float more_count) {
  const T distance = more_total / more_count - total / std::max(count, 1.0f);
  squares += more_squares + distance * (distance * (count * more_count / (count + more_count)));
  total += more_total;
}

// `result` is (2, channels): each channel's sum, and that of its squared distances from its mean.
void Moments(Pool pool, Input x, Output result) {
  const Table table(x);
  const int64_t parts = table.PartsFor(pool, 8), n = table.channels;
  EXPECT(HasShape(*result, {2, n}));
  const PartialSums moments(result, parts);
  const float* values = x.typed_data();
  Parallel(pool, parts, [&](int64_t part) {
    const Range some = Range{0, table.rows}.Part(part, parts);
    float* own = moments[part];
    std::fill_n(own, 2 * n, 0.0f);
    table.EachColumn(some, [&](int64_t row, int64_t count, int64_t c, int64_t lanes) INLINED {
      const Floats sum = table.Down(row, count, c, [&](int64_t at) { return Load(values + at, lanes); });
      const Floats mean = sum / static_cast<float>(count);
      const Floats spread = table.Down(row, count, c, [&](int64_t at) {
        const Floats distance = Load(values + at, lanes) - mean;
        return distance * distance;
      });
      Floats total = Load(own + c, lanes), squares = Load(own + n + c, lanes);
      Merge(total, squares, row - some.first, sum, spread, count);
      Store(own + c, total, lanes);
      Store(own + n + c, squares, lanes);
    });
  });
  for (int64_t part = 1; part < parts; ++part) {
    const Range some = Range{0, table.rows}.Part(part, parts);
    for (int64_t c = 0; c < n; ++c)
      Merge(moments[0][c], moments[0][n + c], some.first, moments[part][c], moments[part][n + c], some.count);
  }
}

// One vector of channels of (x - centre) * scale + shift, which `rectified` keeps from going below zero.
struct Affine {
  Floats centre, scale, shift;
  Integers is_rectified;

  // `coefficients` is (3 or more, channels).
  INLINE Affine(const Input& coefficients, int64_t n, int64_t c, int64_t lanes, int64_t rectified)
      : centre(Load(coefficients.typed_data() + c, lanes)),
        scale(Load(coefficients.typed_data() + n + c, lanes)),
        shift(Load(coefficients.typed_data() + 2 * n + c, lanes)),
        is_rectified(Integers{} - (rectified != 0)) {}

  // `value` where the output is not cut off at this distance from the centre, and else zero.
  INLINE Floats Passed(Floats distance, Floats value) const {
    return (distance * scale + shift <= 0) & is_rectified ? Floats{} : value;
  }
};

void Map(Pool pool, Input x, Input coefficients, Output y, int64_t rectified) {
  const Table table(x);
  const int64_t n = table.channels;
  EXPECT(HasShape(coefficients, {3, n}) && AreAlike(*y, x));
  const float* from = x.typed_data();
  float* to = y->typed_data();
  ParallelRows(pool, table.rows, 12 * x.element_count(), [&](Range some) {
    table.EachColumn(some, [=](int64_t row, int64_t count, int64_t c, int64_t lanes) INLINED {
      const Affine f(coefficients, n, c, lanes, rectified);
      for (int64_t at = row * n + c; at < (row + count) * n; at += n) {
        const Floats distance = Load(from + at, lanes) - f.centre;
        Store(to + at, f.Passed(distance, distance * f.scale + f.shift), lanes);
      }
    });
  });
}

// `result` is (2, channels): the gradients of the scale and of the shift.
void CoefficientGradients(Pool pool, Input dy, Input x, Input coefficients, Output result, int64_t rectified) {
  const Table table(x);
  const int64_t parts = table.PartsFor(pool, 12), n = table.channels;
  EXPECT(AreAlike(dy, x) && HasShape(coefficients, {3, n}) && HasShape(*result, {2, n}));
  const PartialSums sums(result, parts);
  const float *from = x.typed_data(), *gradient = dy.typed_data();
  Parallel(pool, parts, [&](int64_t part) {
    std::fill_n(sums[part], 2 * n, 0.0f);
    table.EachColumn(Range{0, table.rows}.Part(part, parts),
                     [&](int64_t row, int64_t count, int64_t c, int64_t lanes) INLINED {
                       const Affine f(coefficients, n, c, lanes, rectified);
                       Floats d_scale{}, d_shift{};
                       for (int64_t at = row * n + c; at < (row + count) * n; at += n) {
                         const Floats distance = Load(from + at, lanes) - f.centre,
                                      passed = f.Passed(distance, Load(gradient + at, lanes));
                         d_scale += passed * distance;
                         d_shift += passed;
                       }
                       Accumulate(sums[part] + c, d_scale, lanes);
                       Accumulate(sums[part] + n + c, d_shift, lanes);
                     });
  });
  sums.Add(pool);
}

// The gradient of x. With six coefficients, the last three give a second affine map of x, which is added.
void InputGradient(Pool pool, Input dy, Input x, Input coefficients, Output dx, int64_t rectified) {
  const Table table(x);
  const int64_t n = table.channels;
  const float *from = x.typed_data(), *gradient = dy.typed_data();
  const bool has_second = HasShape(coefficients, {6, n});
  EXPECT(AreAlike(dy, x) && AreAlike(*dx, x) && (has_second || HasShape(coefficients, {3, n})));
  float* to = dx->typed_data();
  ParallelRows(pool, table.rows, 16 * x.element_count(), [&](Range some) {
    table.EachColumn(some, [=](int64_t row, int64_t count, int64_t c, int64_t lanes) INLINED {
      const Affine f(coefficients, n, c, lanes, rectified),
          second(coefficients, n, c + has_second * 3 * n, lanes, false);
      for (int64_t at = row * n + c; at < (row + count) * n; at += n) {
        const Floats value = Load(from + at, lanes), passed = f.Passed(value - f.centre, Load(gradient + at, lanes));
        Store(to + at,
              passed * f.scale + (has_second ? (value - second.centre) * second.scale + second.shift : Floats{}),
              lanes);
      }
    });
  });
}

}  // namespace

FRAMEWORK_HANDLER(column_sums, ColumnSums, IN OUT);
FRAMEWORK_HANDLER(moments, Moments, IN OUT);
FRAMEWORK_HANDLER(affine, Map, IN IN OUT NUMBER(rectified));
FRAMEWORK_HANDLER(affine_coefficient_gradients, CoefficientGradients, IN IN IN OUT NUMBER(rectified));
FRAMEWORK_HANDLER(affine_input_gradient, InputGradient, IN IN IN OUT NUMBER(rectified));

}  // namespace framework
