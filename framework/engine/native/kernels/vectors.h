// A vector of floats as wide as the instruction set that this file is compiled for.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#if defined(__AVX__)
#include <immintrin.h>
#endif

#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
#define UNROLLED _Pragma("GCC unroll 36")

namespace framework {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif
typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Integers __attribute__((vector_size(4 * kLanes)));

constexpr int64_t RoundUp(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

INLINE Floats Splat(float x) { return x - Floats{}; }

INLINE Floats Load(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

INLINE void Store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

// The empty statement keeps GCC from taking a function that only prefetches for one that does nothing.
INLINE void Prefetch(const float* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

// True in the first `count` lanes.
INLINE Integers FirstLanes(int64_t count) {
  Integers numbers;
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers < static_cast<int32_t>(count < kLanes ? count : kLanes);
}

// These two touch only the first `count` entries, if that is less than a vector. The other lanes are loaded as zeros.
INLINE Floats Load(const float* from, int64_t count) {
  if (count >= kLanes) return Load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(FirstLanes(count)));
#else
  Floats x{};
  std::memcpy(&x, from, count * sizeof(float));
  return x;
#endif
}

INLINE void Store(float* to, Floats x, int64_t count) {
  if (count >= kLanes) return Store(to, x);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
#else
  // In halves, quarters and so on, since AVX2's masked store is very slow on AMD's processors.
  float lanes[kLanes];
  Store(lanes, x);
  UNROLLED for (int size = kLanes / 2; size; size /= 2) {
    const int64_t done = count & -(2 * size);
    if (count & size) std::memcpy(to + done, lanes + done, size * sizeof(float));
  }
#endif
}

// Calls f(first entry, entries) for each vector of `size` entries. For whole vectors, the count is a constant.
template <typename F>
INLINE void EachVector(int64_t size, F f) {
  int64_t first = 0;
  for (; first + kLanes <= size; first += kLanes) f(first, kLanes);
  if (first < size) f(first, size - first);
}

INLINE void Copy(const float* from, int64_t size, float* to) {
  EachVector(size, [&](int64_t i, int64_t count) { Store(to + i, Load(from + i, count), count); });
}

INLINE void Accumulate(float* total, Floats term, int64_t count) { Store(total, Load(total, count) + term, count); }

INLINE void AddTo(const float* from, int64_t size, float* to) {
  EachVector(size, [&](int64_t i, int64_t count) { Accumulate(to + i, Load(from + i, count), count); });
}

// Combines the lanes in pairs, which keeps the chain of dependent steps short.
template <typename F>
INLINE float Fold(Floats x, F combine) {
  float lanes[kLanes];
  Store(lanes, x);
  UNROLLED for (int half = kLanes / 2; half; half /= 2) {
    UNROLLED for (int lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

INLINE float Sum(Floats x) {
  return Fold(x, [](float a, float b) { return a + b; });
}

// As in NumPy, a NaN on either side is the result.
INLINE Floats Maximum(Floats a, Floats b) { return (a > b) | (a != a) ? a : b; }
INLINE Floats Minimum(Floats a, Floats b) { return (a < b) | (a != a) ? a : b; }

INLINE Floats Abs(Floats x) { return reinterpret_cast<Floats>(reinterpret_cast<Integers>(x) & INT32_MAX); }

INLINE Floats Sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif defined(__AVX__)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
#endif
}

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

INLINE Floats ExpMinusOne(Floats x) {
  const Exponential e(x);
  return e.power * e.rest + (e.power - 1.0f);
}

// Writes to[j * stride + i] = from[i][j], for i and j below 8.
INLINE void Transpose8(const float* const* from, float* to, int64_t stride) {
#if defined(__AVX__)
  UNROLLED for (int half = 0; half < 8; half += 4) {
    __m256 rows[4];
    UNROLLED for (int i = 0; i < 4; ++i) {
      const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(from[i] + half));
      rows[i] = _mm256_insertf128_ps(low, _mm_loadu_ps(from[i + 4] + half), 1);
    }
    const __m256 pairs[4] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
                             _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    UNROLLED for (int j = 0; j < 4; j += 2) {
      _mm256_storeu_ps(to + (half + j) * stride, _mm256_shuffle_ps(pairs[j], pairs[j + 1], 0x44));
      _mm256_storeu_ps(to + (half + j + 1) * stride, _mm256_shuffle_ps(pairs[j], pairs[j + 1], 0xEE));
    }
  }
#else
  for (int i = 0; i < 8; ++i)
    for (int j = 0; j < 8; ++j) to[j * stride + i] = from[i][j];
#endif
}

}  // namespace framework
