// Functions of each entry of a vector, within a few roundings of the true value.
#pragma once

#include "vectors.h"

namespace framework {

// exp(x) = power + power * rest, where `power` is a power of two. x is limited to the range of normal results.
struct Exponential {
  Floats power, rest;

  INLINE explicit Exponential(Floats x) {
    x = x < -87.0f ? Splat(-87.0f) : x;
    x = x > 87.0f ? Splat(87.0f) : x;
    // Adding 1.5 * 2^23 rounds to a whole number k, and leaves k in the low bits.
    const Floats rounded = x * 1.44269504f + 12582912.0f, k = rounded - 12582912.0f;
    const Floats r = x - k * 0.693359375f + k * 2.12194440e-4f;
    const Floats tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    rest = r + r * r * (0.5f + r * (1.0f / 6 + r * tail));
    power = reinterpret_cast<Floats>((reinterpret_cast<Integers>(rounded) + 127) << 23);
  }
};

// For x up to 87. NaN stays NaN.
INLINE Floats Exp(Floats x) {
  const Exponential e(x);
  return x < -87.0f ? Floats{} : e.power * e.rest + e.power;
}

// For x up to 87.
INLINE Floats ExpMinusOne(Floats x) {
  const Exponential e(x);
  return e.power * e.rest + (e.power - 1.0f);
}

// For any x: it overflows where the true value does.
INLINE Floats WideExp(Floats x) {
  const Integers is_large = x > 80.0f;
  return Exp(is_large ? x - 16.0f : x) * (is_large ? Splat(8886110.52f) : Splat(1));
}

INLINE Floats WideExpMinusOne(Floats x) { return x > 80.0f ? WideExp(x) : ExpMinusOne(x); }

// log(1 + x) for x from -1/2 to 1, by the series of 2 artanh(s).
INLINE Floats LogOnePlus(Floats x) {
  const Floats s = x / (2.0f + x), square = s * s;
  Floats series = Splat(2.0f / 15);
  UNROLLED for (int power = 13; power > 1; power -= 2) series = series * square + 2.0f / power;
  return x - s * (x - square * series);  // since 2 s = x - s x
}

INLINE Floats Log(Floats x) {
  // x = mantissa * 2^exponent, with the mantissa between the roots of 1/2 and of 2.
  constexpr int32_t kRootOfHalf = 0x3F3504F3;
  const Integers bits = reinterpret_cast<Integers>(Abs(x)) - kRootOfHalf;
  const Floats mantissa = reinterpret_cast<Floats>((bits & 0x7FFFFF) + kRootOfHalf);
  const Floats result = __builtin_convertvector(bits >> 23, Floats) * 0.693147181f + LogOnePlus(mantissa - 1.0f);
  return x == 0 ? Splat(-INFINITY) : x < 0 ? Splat(NAN) : x < INFINITY ? result : x;
}

INLINE Floats Softplus(Floats x) { return Maximum(x, Floats{}) + LogOnePlus(Exp(-Abs(x))); }

// The two sides of the logistic function, neither of which loses digits to the other.
struct Logistic {
  Floats value, complement;

  INLINE explicit Logistic(Floats x) {
    const Floats power = Exp(-Abs(x)), larger = 1.0f / (1.0f + power), smaller = power * larger;
    value = x > 0 ? larger : smaller;
    complement = x > 0 ? smaller : larger;
  }
};

INLINE Floats Sigmoid(Floats x) { return 1.0f / (2.0f + ExpMinusOne(-x)); }

INLINE Floats Tanh(Floats x) {
  const Floats e = ExpMinusOne(2.0f * x);
  return e / (e + 2.0f);
}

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

// An activation of the form x * gate(x), and its slope.
struct Activated {
  Floats value, slope;
};

INLINE Activated Gelu(Floats x) {
  const Normal normal(x);
  return {x * normal.cumulative, normal.cumulative + x * normal.density};
}

// (1 + tanh(u)) / 2 is the logistic function of 2 u.
INLINE Activated GeluTanh(Floats x) {
  constexpr float kLinear = 1.59576912f, kCubic = 0.044715f * kLinear;
  const Logistic gate(x * (kLinear + kCubic * x * x));
  return {x * gate.value, gate.value + gate.value * gate.complement * x * (kLinear + 3 * kCubic * x * x)};
}

INLINE Activated Silu(Floats x) {
  const Logistic gate(x);
  return {x * gate.value, gate.value + gate.value * gate.complement * x};
}

}  // namespace framework
