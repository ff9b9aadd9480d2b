// GELU of x + bias, and its gradient, on (rows, width).
#include "runtime.h"

namespace framework {
namespace {

// The normal distribution function and its density, within 1e-7 (Abramowitz and Stegun, 26.2.17).
struct Normal {
  Floats density, cumulative;

  INLINE explicit Normal(Floats x) : density(0.39894228f * Exp(-0.5f * x * x)) {
    const Floats t = 1.0f / (1.0f + 0.2316419f * Abs(x));
    const Floats series =
        0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    const Floats tail = density * t * series;
    cumulative = x > 0 ? 1.0f - tail : tail;
  }
};

// Writes f(offset, entries, x + bias) for each vector.
template <typename F>
void EachBiased(Pool& pool, const Input& input, const Input& bias, Output& result, F f) {
  const int64_t width = bias.element_count();
  ParallelRows(pool, input.element_count() / width, 48 * input.element_count(), [&](Range rows) {
    const float *x = input.typed_data(), *b = bias.typed_data();
    float* y = result->typed_data();
    for (int64_t row = rows.first * width; row < rows.end() * width; row += width)
      EachVector(width, [=](int64_t i, int64_t count) INLINED {
        Store(y + row + i, f(row + i, count, Load(x + row + i, count) + Load(b + i, count)), count);
      });
  });
}

void Gelu(Pool pool, Input input, Input bias, Output result) {
  EachBiased(pool, input, bias, result, [](int64_t, int64_t, Floats x) INLINED { return x * Normal(x).cumulative; });
}

void GeluGradient(Pool pool, Input d_result, Input input, Input bias, Output d_input) {
  EachBiased(pool, input, bias, d_input, [dy = d_result.typed_data()](int64_t at, int64_t count, Floats x) INLINED {
    const Normal normal(x);
    return Load(dy + at, count) * (normal.cumulative + x * normal.density);
  });
}

}  // namespace

FRAMEWORK_HANDLER(gelu, Gelu, IN IN OUT);
FRAMEWORK_HANDLER(gelu_gradient, GeluGradient, IN IN IN OUT);

}  // namespace framework
