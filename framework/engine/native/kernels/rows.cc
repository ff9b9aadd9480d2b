// Normalizing each row of (rows, width), and its gradient. ops/fused/rows.py has the formula.
#include "runtime.h"

namespace framework {
namespace {

// The sum of term(first entry, entries) over the vectors of a row.
template <typename F>
INLINE float Across(int64_t width, F term) {
  Floats sum{};
  EachVector(width, [&](int64_t i, int64_t count) INLINED { sum += FirstLanes(count) ? term(i, count) : Floats{}; });
  return Sum(sum);
}

struct Normalization {
  int64_t width, rows;
  float mean_divisor, variance_divisor, eps;
  bool is_centred;

  Normalization(const Input& x, const Input& settings, int64_t centred)
      : width(Width(x)), rows(Entries(x) / width), is_centred(centred) {
    EXPECT(HasShape(settings, {3}));
    mean_divisor = settings.typed_data()[0];
    variance_divisor = settings.typed_data()[1];
    eps = settings.typed_data()[2];
  }

  // A row's mean, and the reciprocal of its standard deviation.
  INLINE std::pair<float, float> Statistics(const float* x) const {
    const auto values = [&](int64_t i, int64_t count) INLINED { return Load(x + i, count); };
    const float mean = is_centred ? Across(width, values) / mean_divisor : 0;
    const float squares = Across(width, [&](int64_t i, int64_t count) INLINED {
      const Floats distance = values(i, count) - mean;
      return distance * distance;
    });
    return {mean, 1 / std::sqrt(squares / variance_divisor + eps)};
  }
};

void NormalizeRows(Pool pool, Input input, Input settings, Input scale, Input shift, Output result, int64_t centred) {
  const Normalization n(input, settings, centred);
  EXPECT(HasShape(scale, {n.width}) && HasShape(shift, {n.width}) && AreAlike(*result, input));
  const float *gain = scale.typed_data(), *bias = shift.typed_data();
  ParallelRows(pool, n.rows, 24 * input.element_count(), [&](Range some) {
    for (int64_t row = some.first; row < some.end(); ++row) {
      const float* x = input.typed_data() + row * n.width;
      float* y = result->typed_data() + row * n.width;
      const std::pair<float, float> statistics = n.Statistics(x);
      EachVector(n.width, [=](int64_t i, int64_t count) INLINED {
        const Floats normal = (Load(x + i, count) - statistics.first) * statistics.second;
        Store(y + i, normal * Load(gain + i, count) + Load(bias + i, count), count);
      });
    }
  });
}

// `coefficients` is (2, width): the gradients of the scale and of the shift.
void NormalizeRowsGradient(Pool pool, Input d_result, Input input, Input settings, Input scale, Output d_input,
                           Output coefficients, int64_t centred) {
  const Normalization n(input, settings, centred);
  EXPECT(AreAlike(d_result, input) && AreAlike(*d_input, input));
  EXPECT(HasShape(scale, {n.width}) && HasShape(*coefficients, {2, n.width}));
  const int64_t parts = Parts(pool, n.rows, 40 * input.element_count());
  const PartialSums sums(coefficients, parts);
  const float* gain = scale.typed_data();
  Parallel(pool, parts, [&](int64_t part) {
    const Range some = Range{0, n.rows}.Part(part, parts);
    float *d_scale = sums[part], *d_shift = d_scale + n.width;
    std::fill_n(d_scale, 2 * n.width, 0.0f);
    for (int64_t row = some.first; row < some.end(); ++row) {
      const float *x = input.typed_data() + row * n.width, *dy = d_result.typed_data() + row * n.width;
      float* dx = d_input->typed_data() + row * n.width;
      const std::pair<float, float> statistics = n.Statistics(x);
      const float mean = statistics.first, factor = statistics.second;
      const float along = Across(n.width,
                                 [=](int64_t i, int64_t count) INLINED {
                                   const Floats gradient = Load(dy + i, count),
                                                product = gradient * ((Load(x + i, count) - mean) * factor);
                                   Accumulate(d_scale + i, product, count);
                                   Accumulate(d_shift + i, gradient, count);
                                   return product * Load(gain + i, count);
                                 }) /
                          n.variance_divisor;
      const float total = Across(n.width, [=](int64_t i, int64_t count) INLINED {
        const Floats normal = (Load(x + i, count) - mean) * factor;
        const Floats d_distance = (Load(dy + i, count) * Load(gain + i, count) - normal * along) * factor;
        Store(dx + i, d_distance, count);
        return d_distance;
      });
      const Floats d_mean = Splat(-total / n.mean_divisor);
      if (n.is_centred)
        EachVector(n.width, [=](int64_t i, int64_t count) INLINED { Accumulate(dx + i, d_mean, count); });
    }
  });
  sums.Add(pool);
}

}  // namespace

FRAMEWORK_HANDLER(normalize_rows, NormalizeRows, IN IN IN IN OUT NUMBER(centred));
FRAMEWORK_HANDLER(normalize_rows_gradient, NormalizeRowsGradient, IN IN IN IN OUT OUT NUMBER(centred));

}  // namespace framework
