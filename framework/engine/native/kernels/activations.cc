// activation(x + bias) * factor and its gradient, on (rows, width). The factor is empty if there is none.
#include "functions.h"
#include "runtime.h"

namespace framework {
namespace {

// Calls f(offset, entries, the activation of x + bias) for each vector.
template <Activated (*activation)(Floats), typename F>
void EachActivated(Pool& pool, const Input& input, const Input& bias, F f) {
  const int64_t width = Width(input);
  EXPECT(HasShape(bias, {width}));
  ParallelRows(pool, Entries(input) / width, 48 * Entries(input), [&](Range rows) {
    const float *x = input.typed_data(), *b = bias.typed_data();
    for (int64_t row = rows.first * width; row < rows.end() * width; row += width)
      EachVector(width, [=](int64_t i, int64_t count)
                            INLINED { f(row + i, count, activation(Load(x + row + i, count) + Load(b + i, count))); });
  });
}

template <Activated (*activation)(Floats)>
void Activate(Pool pool, Input x, Input bias, Input factor, Output result) {
  EXPECT(AreAlike(*result, x) && (!Entries(factor) || AreAlike(factor, x)));
  const float* by = Entries(factor) ? factor.typed_data() : nullptr;
  float* y = result->typed_data();
  EachActivated<activation>(pool, x, bias, [=](int64_t at, int64_t count, Activated activated) INLINED {
    Store(y + at, by ? activated.value * Load(by + at, count) : activated.value, count);
  });
}

template <Activated (*activation)(Floats)>
void ActivateGradient(Pool pool, Input d_result, Input x, Input bias, Input factor, Output d_x, Output d_factor) {
  EXPECT(AreAlike(d_result, x) && AreAlike(*d_x, x));
  EXPECT(AreAlike(*d_factor, factor) && (!Entries(factor) || AreAlike(factor, x)));
  const float *dy = d_result.typed_data(), *by = Entries(factor) ? factor.typed_data() : nullptr;
  float *dx = d_x->typed_data(), *d_by = d_factor->typed_data();
  EachActivated<activation>(pool, x, bias, [=](int64_t at, int64_t count, Activated activated) INLINED {
    const Floats gradient = Load(dy + at, count);
    Store(dx + at, (by ? gradient * Load(by + at, count) : gradient) * activated.slope, count);
    if (by) Store(d_by + at, gradient * activated.value, count);
  });
}

}  // namespace

FRAMEWORK_HANDLER(gelu, Activate<Gelu>, IN IN IN OUT);
FRAMEWORK_HANDLER(gelu_tanh, Activate<GeluTanh>, IN IN IN OUT);
FRAMEWORK_HANDLER(silu, Activate<Silu>, IN IN IN OUT);
FRAMEWORK_HANDLER(gelu_gradient, ActivateGradient<Gelu>, IN IN IN IN OUT OUT);
FRAMEWORK_HANDLER(gelu_tanh_gradient, ActivateGradient<GeluTanh>, IN IN IN IN OUT OUT);
FRAMEWORK_HANDLER(silu_gradient, ActivateGradient<Silu>, IN IN IN IN OUT OUT);

}  // namespace framework
