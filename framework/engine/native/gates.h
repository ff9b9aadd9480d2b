// The arithmetic of an LSTM's and a GRU's gates on one row of n units, as engine/gates.py defines it.
#pragma once

#include <cstdint>
#include <cstring>

// GCC vectorises a comparison of floats only if it may not trap. No result changes.
#pragma GCC optimize("no-trapping-math")
#define VECTORISED static __attribute__((target_clones("avx512f", "avx2", "default")))
#define INLINE static inline __attribute__((always_inline))

namespace framework {

// exp(x) - 1, in a form that compilers vectorise. NaN stays NaN.
INLINE float ExpMinusOne(float x) {
  x = x < -87.0f ? -87.0f : x;
  x = x > 87.0f ? 87.0f : x;
  // Adding 1.5 * 2^23 rounds to a whole number k, and leaves k in the low bits.
  const float rounded = x * 1.44269504f + 12582912.0f, k = rounded - 12582912.0f;
  const float r = x - k * 0.693359375f + k * 2.12194440e-4f;
  const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  const float series = r + r * r * (0.5f + r * (1.0f / 6 + r * tail));
  uint32_t bits;
  float scale;
  std::memcpy(&bits, &rounded, sizeof bits);
  bits = (bits + 127) << 23;
  std::memcpy(&scale, &bits, sizeof scale);
  return scale * series + (scale - 1.0f);
}

INLINE float Sigmoid(float x) { return 1.0f / (2.0f + ExpMinusOne(-x)); }

INLINE float Tanh(float x) {
  const float e = ExpMinusOne(2.0f * x);
  return e / (e + 2.0f);
}

// `gates` comes in as the products, and leaves activated. A GRU's `b` is followed by its b_hidden.
VECTORISED void LstmRow(int64_t n, float* gates, const float* b, float* h, float* c, float* c_before) {
#pragma omp simd
  for (int64_t j = 0; j < n; ++j) {
    const float i = gates[j] = Sigmoid(gates[j] + b[j]);
    const float f = gates[n + j] = Sigmoid(gates[n + j] + b[n + j]);
    const float g = gates[2 * n + j] = Tanh(gates[2 * n + j] + b[2 * n + j]);
    gates[3 * n + j] = Sigmoid(gates[3 * n + j] + b[3 * n + j]);
    c_before[j] = c[j];
    c[j] = f * c[j] + i * g;
  }
#pragma omp simd
  for (int64_t j = 0; j < n; ++j) h[j] = gates[3 * n + j] * Tanh(c[j]);
}

VECTORISED void GruRow(int64_t n, float* gates, const float* hu, const float* b, float* h, float* hidden_term) {
#pragma omp simd
  for (int64_t j = 0; j < 2 * n; ++j) gates[j] = Sigmoid(gates[j] + b[j] + hu[j]);
#pragma omp simd
  for (int64_t j = 0; j < n; ++j) {
    const float term = hidden_term[j] = hu[2 * n + j] + b[3 * n + j];
    const float candidate = gates[2 * n + j] = Tanh(gates[2 * n + j] + b[2 * n + j] + gates[j] * term);
    h[j] = candidate + gates[n + j] * (h[j] - candidate);
  }
}

// These leave in `dh` only what reaches the old h directly; the caller adds the part that goes through U.
VECTORISED void LstmRowGradient(int64_t n, const float* gates, const float* c_before, const float* d_output,
                               float* dh, float* dc, float* dz) {
#pragma omp simd
  for (int64_t j = 0; j < n; ++j) {
    const float i = gates[j], f = gates[n + j], g = gates[2 * n + j], o = gates[3 * n + j];
    const float squashed = Tanh(f * c_before[j] + i * g), d_h = dh[j] + d_output[j];
    const float d_c = dc[j] + d_h * o * (1 - squashed * squashed);
    dz[j] = d_c * g * i * (1 - i);
    dz[n + j] = d_c * c_before[j] * f * (1 - f);
    dz[2 * n + j] = d_c * i * (1 - g * g);
    dz[3 * n + j] = d_h * squashed * o * (1 - o);
    dc[j] = d_c * f;
    dh[j] = 0;
  }
}

VECTORISED void GruRowGradient(int64_t n, const float* gates, const float* hidden_term, const float* h_before,
                               const float* d_output, float* dh, float* d_xw, float* d_hu) {
#pragma omp simd
  for (int64_t j = 0; j < n; ++j) {
    const float r = gates[j], z = gates[n + j], candidate = gates[2 * n + j], d_h = dh[j] + d_output[j];
    const float d_candidate = d_xw[2 * n + j] = d_h * (1 - z) * (1 - candidate * candidate);
    d_xw[j] = d_hu[j] = d_candidate * hidden_term[j] * r * (1 - r);
    d_xw[n + j] = d_hu[n + j] = d_h * (h_before[j] - candidate) * z * (1 - z);
    d_hu[2 * n + j] = d_candidate * r;
    dh[j] = d_h * z;
  }
}

VECTORISED void AddRow(int64_t n, const float* term, float* total) {
#pragma omp simd
  for (int64_t j = 0; j < n; ++j) total[j] += term[j];
}

}  // namespace framework
