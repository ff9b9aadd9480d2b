// A vector of floats as wide as the instruction set that this file is compiled for.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#if defined(__AVX__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
#define UNROLLED _Pragma("GCC unroll 36")

namespace framework {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 32;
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

// These two touch only the first `count` entries, of which there is at least one. Other lanes are loaded as zeros.
INLINE Floats Load(const float* from, int64_t count) {
  if (count >= kLanes) return Load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(FirstLanes(count)));
#else
  return Floats{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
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

// Every lane gets the combination of all of them.
template <typename Vector, typename F>
INLINE Vector AcrossLanes(Vector x, F combine) {
  UNROLLED for (int half = kLanes / 2; half; half /= 2) {
    Vector swapped;
    UNROLLED for (int lane = 0; lane < kLanes; ++lane) swapped[lane] = x[lane ^ half];
    x = combine(x, swapped);
  }
  return x;
}

INLINE float Sum(Floats x) {
  return Fold(x, [](float a, float b) { return a + b; });
}

// As in NumPy, a NaN on either side is the result.
INLINE Floats Maximum(Floats a, Floats b) { return ((a > b) | (a != a)) ? a : b; }
INLINE Floats Minimum(Floats a, Floats b) { return ((a < b) | (a != a)) ? a : b; }

INLINE Floats Abs(Floats x) { return reinterpret_cast<Floats>(reinterpret_cast<Integers>(x) & INT32_MAX); }

INLINE Floats Sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif defined(__AVX__)
  return _mm256_sqrt_ps(x);
#else
  return vsqrtq_f32(x);
#endif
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
  UNROLLED for (int quarter = 0; quarter < 4; ++quarter) {
    const int i = quarter % 2 * 4, j = quarter / 2 * 4;
    const float32x4x2_t even = vzipq_f32(Load(from[i] + j), Load(from[i + 2] + j));
    const float32x4x2_t odd = vzipq_f32(Load(from[i + 1] + j), Load(from[i + 3] + j));
    UNROLLED for (int half = 0; half < 2; ++half) {
      const float32x4x2_t rows = vzipq_f32(even.val[half], odd.val[half]);
      Store(to + (j + 2 * half) * stride + i, rows.val[0]);
      Store(to + (j + 2 * half + 1) * stride + i, rows.val[1]);
    }
  }
#endif
}

}  // namespace framework
