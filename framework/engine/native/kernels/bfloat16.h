// The matrix product with operands that are rounded to bfloat16, and sums in float32.
//
// One instruction multiplies two pairs of numbers in each lane. A block's depth is folded in half to make the pairs,
// so that packing needs no shuffle, and a pair then takes the place of one float in the ordinary tile.
#pragma once

#include "multiply.h"

namespace framework {
namespace bfloat16 {

typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));

constexpr int kRows = 6, kVectors = multiply::kSums / kRows, kColumns = kVectors * kLanes, kStrip = 8 * kRows;
constexpr int64_t kPairs = multiply::kDepth;  // in the depth of a block

// The nearest bfloat16, or of two the even one, is in the upper half of each word. Adding to a NaN could carry.
INLINE Words Rounded(Floats x) {
  const Words bits = reinterpret_cast<Words>(x == x ? x : Splat(NAN));
  return bits + 0x7FFF + (bits >> 16 & 1);
}

INLINE Floats Paired(Floats low, Floats high) {
  return reinterpret_cast<Floats>(Rounded(low) >> 16 | (Rounded(high) & 0xFFFF0000));
}

struct OfPairs {
  INLINE static void AddTo(Floats& sum, Floats a, Floats b) {
#if defined(__AVX512F__)
    // In assembly, since the build's flags must not let the compiler use AVX512-BF16 elsewhere.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    // What that instruction does. It is never the faster way, but lets any processor test the rest of this file.
    const Words left = reinterpret_cast<Words>(a), right = reinterpret_cast<Words>(b);
    sum += reinterpret_cast<Floats>(left & 0xFFFF0000) * reinterpret_cast<Floats>(right & 0xFFFF0000);
    sum += reinterpret_cast<Floats>(left << 16) * reinterpret_cast<Floats>(right << 16);
#endif
  }
};

// Panels of `depth` by `n` of b, in which step k is paired with step k + half, or with zero if there is none.
inline void PackRight(Matrix b, int64_t depth, int64_t half, int64_t n, float* panels) {
  thread_local Scratch<float> scratch;
  float* later = scratch(kPairs * multiply::kWidth);
  const int64_t rest = depth - half;
  multiply::PackBlock<kVectors>(b, half, n, panels);
  if (rest) multiply::PackBlock<kVectors>(b.From(half, 0), rest, n, later);
  for (int64_t j = 0; j < n; j += kColumns) {
    float* panel = panels + j * half;
    for (int64_t i = 0; i < half * kColumns; i += kLanes)
      Store(panel + i, Paired(Load(panel + i), i < rest * kColumns ? Load(later + j * rest + i) : Floats{}));
  }
}

// The same pairs for some rows of `a`, whose columns are consecutive, or else whose rows are.
inline Matrix PackLeft(Matrix a, int64_t rows, int64_t depth, int64_t half, bool is_by_rows) {
  constexpr int64_t kLine = kPairs + 16;  // so that the rows do not share the sets of the cache
  static const std::vector<Offset> ones = Steps(kPairs, 1), lines = Steps(kStrip, kLine), steps = Steps(kPairs, kStrip);
  thread_local Scratch<float> scratch;
  float* strip = scratch(kStrip * kLine);
  const int64_t rest = depth - half;
  if (is_by_rows) {
    for (int64_t i = 0; i < rows; ++i) {
      const float* from = a.data + a.rows[i] + a.columns[0];
      EachVector(half, [&](int64_t k, int64_t count) INLINED {
        const Floats high = k < rest ? Load(from + half + k, rest - k) : Floats{};
        Store(strip + i * kLine + k, Paired(Load(from + k, count), high));
      });
    }
    return {strip, lines.data(), ones.data()};
  }
  const float* from = a.data + a.rows[0];
  for (int64_t k = 0; k < half; ++k) {
    EachVector(rows, [&](int64_t i, int64_t count) INLINED {
      const Floats high = k < rest ? Load(from + a.columns[half + k] + i, count) : Floats{};
      Store(strip + k * kStrip + i, Paired(Load(from + a.columns[k] + i, count), high));
    });
  }
  return {strip, ones.data(), steps.data()};
}

}  // namespace bfloat16

// As `Multiply`, for an `a` that lies as a matrix does, or as a transposed one.
inline void MultiplyInBfloat16(Matrix a, Matrix b, Target c, int64_t m, int64_t n, int64_t depth) {
  using namespace bfloat16;
  const bool is_by_rows = multiply::AreConsecutive(a.columns, depth);
  EXPECT(is_by_rows || multiply::AreConsecutive(a.rows, m));
  thread_local Scratch<float> scratch;
  float* panels = scratch(kPairs * multiply::kWidth);
  Range{0, n}.EachPart(multiply::kWidth, kColumns, [&](Range columns) {
    Range{0, depth}.EachPart(2 * kPairs, 16, [&](Range steps) {
      const int64_t half = (steps.count + 1) / 2;
      PackRight(b.From(steps.first, columns.first), steps.count, half, columns.count, panels);
      Range{0, m}.EachPart(kStrip, kRows, [&](Range rows) {
        const Matrix strip = PackLeft(a.From(rows.first, steps.first), rows.count, steps.count, half, is_by_rows);
        for (int64_t i = 0; i < rows.count; i += kRows) {
          for (int64_t j = 0; j < columns.count; j += kColumns) {
            const Target target{c.data + columns.first + j, c.rows + rows.first + i, c.adds || steps.first > 0};
            multiply::Tile<kRows, kVectors, OfPairs>(strip.From(i, 0), panels + j * half, kColumns, target,
                                                     rows.count - i, columns.count - j, half);
          }
        }
      });
    });
  });
}

}  // namespace framework
