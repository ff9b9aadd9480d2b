// An LSTM and a GRU over whole sequences, on oneDNN's matrix product.
//
// The rows of a batch do not depend on each other, so each thread takes some of them through all time steps and never
// waits for another. oneDNN's own RNN primitives would not do: they know no masks.
// Sequences are time-major, a state is (parts, rows, units), and a position is time * rows + row.

#include "runtime.h"
#include "gates.h"

namespace framework {
namespace {

struct Sizes {
  Sizes(const Input& x, const Input& mask, const Input& state, int64_t reverse)
      : time(x.dimensions()[0]), rows(x.dimensions()[1]), inputs(x.dimensions()[2]), units(state.dimensions()[2]),
        lstm(state.dimensions()[0] == 2), width((lstm ? 4 : 3) * units), reverse(reverse), mask(mask.typed_data()) {}

  int64_t Position(int64_t step, int64_t row) const { return (reverse ? time - 1 - step : step) * rows + row; }

  // Each part passes over all of U at each step, so it should have several rows to use it on.
  int64_t LoopParts(const ffi::ThreadPool& pool) const {
    return std::min(Parts(pool, rows, time * units * width), (rows + 3) / 4);
  }

  int64_t time, rows, inputs, units;
  bool lstm;
  int64_t width;
  bool reverse;
  const float* mask;
};

// c (m, n) = a b + keep * c. With 'T', a is stored transposed. The rows of b and c lie `stride` apart.
void Multiply(char layout, int64_t m, int64_t n, int64_t k, const float* a, const float* b, float keep, float* c,
              int64_t stride) {
  auto status = dnnl_sgemm(layout, 'N', m, n, k, 1, a, layout == 'T' ? m : k, b, stride, keep, c, stride);
  dnnl::error::wrap_c_api(status, "could not multiply two matrices of a recurrent layer");
}

// The last three results are kept for Backward. `extra` is an LSTM's old c, or a GRU's h U_n + b_hidden.
ffi::Error Forward(ffi::ThreadPool pool, Input x, Input mask, Input initial, Input W, Input U, Input bias,
                   Output outputs, Output state, Output gates, Output h_before, Output extra, int64_t reverse) {
  const Sizes s(x, mask, initial, reverse);
  const int64_t n = s.units, width = s.width, positions = s.time * s.rows;
  float *z = gates->typed_data(), *y = outputs->typed_data(), *kept = extra->typed_data();
  auto status = Parallel(pool, Parts(pool, positions, s.inputs * width), positions, [&](int64_t, int64_t first, int64_t count) {
    Multiply('N', count, width, s.inputs, x.typed_data() + first * s.inputs, W.typed_data(), 0, z + first * width, width);
  });
  if (!status.success()) return status;

  std::copy_n(initial.typed_data(), initial.element_count(), state->typed_data());
  return Parallel(pool, s.LoopParts(pool), s.rows, [&](int64_t, int64_t first, int64_t count) {
    float* h = state->typed_data() + first * n;
    std::vector<float> hu(s.lstm ? 0 : count * width);
    for (int64_t step = 0; step < s.time; ++step) {
      const int64_t start = s.Position(step, first);
      std::copy_n(h, count * n, h_before->typed_data() + start * n);
      Multiply('N', count, width, n, h, U.typed_data(), s.lstm, s.lstm ? z + start * width : hu.data(), width);
      for (int64_t row = 0, at = start; row < count; ++row, ++at) {
        if (!s.mask[at]) {
          std::fill_n(y + at * n, n, 0.0f);
          continue;
        }
        if (s.lstm)
          LstmRow(n, z + at * width, bias.typed_data(), h + row * n, h + (s.rows + row) * n, kept + at * n);
        else
          GruRow(n, z + at * width, &hu[row * width], bias.typed_data(), h + row * n, kept + at * n);
        std::copy_n(h + row * n, n, y + at * n);
      }
    }
  });
}

// `d_products` holds the gradient of x W at each position and then, in a GRU, where it differs, that of h U.
ffi::Error Backward(ffi::ThreadPool pool, Input x, Input mask, Input d_final, Input U_transposed, Input gates,
                    Input h_before, Input extra, Input d_outputs, Output d_products, Output d_state, Output dW,
                    Output dU, Output d_bias, int64_t reverse) {
  const Sizes s(x, mask, d_final, reverse);
  const int64_t n = s.units, width = s.width, positions = s.time * s.rows, parts = s.LoopParts(pool);
  const float *z = gates.typed_data(), *dy = d_outputs.typed_data(), *kept = extra.typed_data();
  float *d_xw = d_products->typed_data(), *d_hu = s.lstm ? d_xw : d_xw + positions * width;

  std::copy_n(d_final.typed_data(), d_final.element_count(), d_state->typed_data());
  PartialSums bias(d_bias, parts);
  auto status = Parallel(pool, parts, s.rows, [&](int64_t part, int64_t first, int64_t count) {
    float* dh = d_state->typed_data() + first * n;
    std::fill_n(bias[part], 4 * n, 0.0f);
    for (int64_t step = s.time - 1; step >= 0; --step) {
      const int64_t start = s.Position(step, first);
      for (int64_t row = 0, at = start; row < count; ++row, ++at) {
        float *row_xw = d_xw + at * width, *row_hu = d_hu + at * width;
        if (!s.mask[at]) {
          std::fill_n(row_xw, width, 0.0f);
          std::fill_n(row_hu, width, 0.0f);
          continue;
        }
        if (s.lstm) {
          LstmRowGradient(n, z + at * width, kept + at * n, dy + at * n, dh + row * n, dh + (s.rows + row) * n, row_xw);
        } else {
          const float* h = h_before.typed_data() + at * n;
          GruRowGradient(n, z + at * width, kept + at * n, h, dy + at * n, dh + row * n, row_xw, row_hu);
          AddRow(n, row_hu + 2 * n, bias[part] + 3 * n);
        }
        AddRow(width, row_xw, bias[part]);
      }
      Multiply('N', count, n, width, d_hu + start * width, U_transposed.typed_data(), 1, dh, n);
    }
  });
  if (status.success()) status = bias.Add(pool);
  if (!status.success()) return status;

  return Parallel(pool, Parts(pool, width, positions * (s.inputs + n)), width, [&](int64_t, int64_t first, int64_t count) {
    Multiply('T', s.inputs, count, positions, x.typed_data(), d_xw + first, 0, dW->typed_data() + first, width);
    Multiply('T', n, count, positions, h_before.typed_data(), d_hu + first, 0, dU->typed_data() + first, width);
  });
}

}  // namespace

#define TWO_INPUTS .Arg<Input>().Arg<Input>()
#define RESULTS .Ret<Input>().Ret<Input>().Ret<Input>().Ret<Input>().Ret<Input>().Attr<int64_t>("reverse")
FRAMEWORK_HANDLER(forward, Forward, TWO_INPUTS TWO_INPUTS TWO_INPUTS RESULTS);
FRAMEWORK_HANDLER(backward, Backward, TWO_INPUTS TWO_INPUTS TWO_INPUTS TWO_INPUTS RESULTS);

}  // namespace framework
