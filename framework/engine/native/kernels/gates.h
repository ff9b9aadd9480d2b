// The arithmetic of an LSTM's and a GRU's gates on one row of n units, as engine/ops/recurrent/gates.py defines it.
#pragma once

#include "functions.h"

namespace framework {

// One vector of a row's units. An array may hold several blocks of n entries, one for each gate.
struct Units {
  int64_t n, first, count;

  INLINE Floats operator()(const float* array, int block = 0) const { return Load(array + block * n + first, count); }

  INLINE Floats Set(float* array, int block, Floats value) const {
    Store(array + block * n + first, value, count);
    return value;
  }
};

template <typename F>
INLINE void EachUnits(int64_t n, F f) {
  EachVector(n, [&](int64_t first, int64_t count) INLINED { f(Units{n, first, count}); });
}

// `gates` comes in as the products, and leaves activated. A GRU's `b` is followed by its b_hidden.
inline void LstmRow(int64_t n, float* gates, const float* b, float* h, float* c, float* c_before) {
  EachUnits(n, [&](Units at) INLINED {
    const Floats i = at.Set(gates, 0, Sigmoid(at(gates, 0) + at(b, 0)));
    const Floats f = at.Set(gates, 1, Sigmoid(at(gates, 1) + at(b, 1)));
    const Floats g = at.Set(gates, 2, Tanh(at(gates, 2) + at(b, 2)));
    at.Set(gates, 3, Sigmoid(at(gates, 3) + at(b, 3)));
    at.Set(c, 0, f * at.Set(c_before, 0, at(c)) + i * g);
  });
  EachUnits(n, [&](Units at) INLINED { at.Set(h, 0, at(gates, 3) * Tanh(at(c))); });
}

inline void GruRow(int64_t n, float* gates, const float* hu, const float* b, float* h, float* hidden_term) {
  EachUnits(2 * n, [&](Units at) INLINED { at.Set(gates, 0, Sigmoid(at(gates) + at(b) + at(hu))); });
  EachUnits(n, [&](Units at) INLINED {
    const Floats term = at.Set(hidden_term, 0, at(hu, 2) + at(b, 3));
    const Floats candidate = at.Set(gates, 2, Tanh(at(gates, 2) + at(b, 2) + at(gates, 0) * term));
    at.Set(h, 0, candidate + at(gates, 1) * (at(h) - candidate));
  });
}

// These leave in `dh` only what reaches the old h directly; the caller adds the part that goes through U.
inline void LstmRowGradient(int64_t n, const float* gates, const float* c_before, const float* d_output, float* dh,
                            float* dc, float* dz) {
  EachUnits(n, [&](Units at) INLINED {
    const Floats i = at(gates, 0), f = at(gates, 1), g = at(gates, 2), o = at(gates, 3);
    const Floats squashed = Tanh(f * at(c_before) + i * g), d_h = at(dh) + at(d_output);
    const Floats d_c = at(dc) + d_h * o * (1 - squashed * squashed);
    at.Set(dz, 0, d_c * g * i * (1 - i));
    at.Set(dz, 1, d_c * at(c_before) * f * (1 - f));
    at.Set(dz, 2, d_c * i * (1 - g * g));
    at.Set(dz, 3, d_h * squashed * o * (1 - o));
    at.Set(dc, 0, d_c * f);
    at.Set(dh, 0, Floats{});
  });
}

inline void GruRowGradient(int64_t n, const float* gates, const float* hidden_term, const float* h_before,
                           const float* d_output, float* dh, float* d_xw, float* d_hu) {
  EachUnits(n, [&](Units at) INLINED {
    const Floats r = at(gates, 0), z = at(gates, 1), candidate = at(gates, 2), d_h = at(dh) + at(d_output);
    const Floats d_candidate = at.Set(d_xw, 2, d_h * (1 - z) * (1 - candidate * candidate));
    at.Set(d_xw, 0, at.Set(d_hu, 0, d_candidate * at(hidden_term) * r * (1 - r)));
    at.Set(d_xw, 1, at.Set(d_hu, 1, d_h * (at(h_before) - candidate) * z * (1 - z)));
    at.Set(d_hu, 2, d_candidate * r);
    at.Set(dh, 0, d_h * z);
  });
}

}  // namespace framework
