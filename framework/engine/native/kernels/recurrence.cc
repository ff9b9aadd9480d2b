// The loop over time of an LSTM and a GRU. The products that cover all steps at once are left to the caller.
//
// The rows of a batch do not depend on each other, so each thread takes some of them through all time steps and never
// waits for another. Sequences are time-major, a state is (parts, rows, units), and a position is time * rows + row.
#include "gates.h"
#include "multiply.h"

namespace framework {
namespace {

struct Sizes {
  Sizes(const Input& mask, const Input& state, int64_t reverse)
      : time(Length(mask)),
        rows(Width(mask)),
        units(Width(state)),
        lstm(Length(state) == 2),
        width((lstm ? 4 : 3) * units),
        reverse(reverse),
        mask(mask.typed_data()),
        ones(Steps(width, 1)),
        state_rows(Steps(rows, units)),
        gate_rows(Steps(std::max(rows, units), width)) {
    EXPECT(HasRank(mask, 2) && HasShape(state, {lstm ? 2 : 1, rows, units}));
  }

  bool HasUnits(const Input& sequence) const { return HasShape(sequence, {time, rows, units}); }
  bool HasGates(const Input& sequence) const { return HasShape(sequence, {time, rows, width}); }

  int64_t Position(int64_t step, int64_t row) const { return (reverse ? time - 1 - step : step) * rows + row; }

  // Each part passes over all of U at each step, so it should have several rows to use it on.
  int64_t LoopParts(const Pool& pool) const {
    return Parts(pool, std::clamp<int64_t>(pool.num_threads(), 1, (rows + 3) / 4), time * rows * units * width);
  }

  Matrix States(const float* data) const { return {data, state_rows.data(), ones.data()}; }
  Matrix Gates(const float* data) const { return {data, gate_rows.data(), ones.data()}; }

  int64_t time, rows, units;
  bool lstm;
  int64_t width;
  bool reverse;
  const float* mask;
  std::vector<Offset> ones, state_rows, gate_rows;
};

thread_local Scratch<float> packed_weights;

// `gates` shares its memory with the first input, x W. It and the two results after it are kept for Backward: `extra`
// is an LSTM's old c, or a GRU's h U_n + b_hidden.
void Forward(Pool pool, Input products, Input mask, Input initial, Input U, Input bias, Output outputs, Output state,
             Output gates, Output h_before, Output extra, int64_t reverse) {
  const Sizes s(mask, initial, reverse);
  const int64_t n = s.units, width = s.width, parts = s.LoopParts(pool);
  EXPECT(s.HasGates(*gates) && gates->typed_data() == products.typed_data());
  EXPECT(HasShape(U, {n, width}) && HasShape(bias, {4 * n}) && AreAlike(*state, initial));
  EXPECT(s.HasUnits(*outputs) && s.HasUnits(*h_before) && s.HasUnits(*extra));
  float *z = gates->typed_data(), *y = outputs->typed_data(), *kept = extra->typed_data();
  const Packed weights(s.Gates(U.typed_data()), n, width, packed_weights);
  std::copy_n(initial.typed_data(), initial.element_count(), state->typed_data());
  Parallel(pool, parts, [&](int64_t part) {
    const auto [first, count] = Range{0, s.rows}.Part(part, parts);
    float* h = state->typed_data() + first * n;
    std::vector<float> hu(s.lstm ? 0 : count * width);
    for (int64_t step = 0; step < s.time; ++step) {
      const int64_t start = s.Position(step, first);
      std::copy_n(h, count * n, h_before->typed_data() + start * n);
      weights.Multiply(s.States(h), {s.lstm ? z + start * width : hu.data(), s.gate_rows.data(), s.lstm}, count);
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

// `d_xw` is the gradient of x W at each position. `d_hu`, that of h U, is written only in a GRU, where it differs.
void Backward(Pool pool, Input mask, Input d_final, Input U, Input gates, Input h_before, Input extra, Input d_outputs,
              Output d_xw, Output d_hu, Output d_state, Output d_bias, int64_t reverse) {
  const Sizes s(mask, d_final, reverse);
  const int64_t n = s.units, width = s.width, parts = s.LoopParts(pool);
  EXPECT(s.HasGates(gates) && s.HasGates(*d_xw) && (s.lstm || s.HasGates(*d_hu)));
  EXPECT(HasShape(U, {n, width}) && HasShape(*d_bias, {4 * n}) && AreAlike(*d_state, d_final));
  EXPECT(s.HasUnits(d_outputs) && s.HasUnits(h_before) && s.HasUnits(extra));
  const float *z = gates.typed_data(), *dy = d_outputs.typed_data(), *kept = extra.typed_data();
  float *all_xw = d_xw->typed_data(), *all_hu = s.lstm ? all_xw : d_hu->typed_data();
  const Packed weights(s.Gates(U.typed_data()).Transposed(), width, n, packed_weights);
  std::copy_n(d_final.typed_data(), d_final.element_count(), d_state->typed_data());
  const PartialSums bias(d_bias, parts);
  Parallel(pool, parts, [&](int64_t part) {
    const auto [first, count] = Range{0, s.rows}.Part(part, parts);
    float* dh = d_state->typed_data() + first * n;
    std::fill_n(bias[part], 4 * n, 0.0f);
    for (int64_t step = s.time - 1; step >= 0; --step) {
      const int64_t start = s.Position(step, first);
      for (int64_t row = 0, at = start; row < count; ++row, ++at) {
        float *row_xw = all_xw + at * width, *row_hu = all_hu + at * width;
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
          AddTo(row_hu + 2 * n, n, bias[part] + 3 * n);
        }
        AddTo(row_xw, width, bias[part]);
      }
      weights.Multiply(s.Gates(all_hu + start * width), {dh, s.state_rows.data(), true}, count);
    }
  });
  bias.Add(pool);
}

}  // namespace

FRAMEWORK_HANDLER(recur, Forward, IN IN IN IN IN OUT OUT OUT OUT OUT NUMBER(reverse));
FRAMEWORK_HANDLER(recur_gradient, Backward, IN IN IN IN IN IN IN OUT OUT OUT OUT NUMBER(reverse));

}  // namespace framework
