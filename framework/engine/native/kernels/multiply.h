// The matrix product, on one thread, that every other kernel is built on.
//
// Its operands are read through tables of offsets. A transposed matrix, one head of a sequence and the windows of an
// image are thus all matrices, and none is copied out first.
#pragma once

#include "grid.h"

namespace framework {

// Entry (i, j) is data[rows[i] + columns[j]].
struct Matrix {
  const float* data;
  const Offset *rows, *columns;

  Matrix Transposed() const { return {data, columns, rows}; }
  Matrix From(int64_t row, int64_t column) const { return {data, rows + row, columns + column}; }
};

// Entry (i, j) is data[rows[i] + j]. What a product gives is added to it if `adds`, and else replaces it.
struct Target {
  float* data;
  const Offset* rows;
  bool adds = false;
};

// The offsets 0, step, 2 step and so on.
inline std::vector<Offset> Steps(int64_t count, int64_t step) {
  std::vector<Offset> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

namespace multiply {

// A tile of the result stays in registers while the depth is summed over. A block of the right operand, of kDepth by
// kWidth, stays in the second-level cache.
constexpr int kSums = kRegisters * 3 / 4, kMostVectors = kRegisters == 32 ? 4 : 3;
constexpr int64_t kDepth = 256, kWidth = 192;

// Each row of a tile has a register for its address.
constexpr int TileRows(int vectors) { return std::min(kSums / vectors, 10); }

inline bool AreConsecutive(const Offset* offsets, int64_t count) {
  Offset differences = 0;
  for (int64_t i = 0; i < count; ++i) differences |= offsets[i] - offsets[0] - static_cast<Offset>(i);
  return !differences;
}

struct OfFloats {
  INLINE static void AddTo(Floats& sum, Floats a, Floats b) { sum += a * b; }
};

// `rows` by `columns` of the result, at most kRows by kVectors vectors. `panel` holds the right operand's columns,
// whose rows are `step` apart.
// The structs come by reference: a copy would be read back before it is stored, which waits for the last tile's stores.
template <int kRows, int kVectors, typename Products = OfFloats>
__attribute__((noinline)) void Tile(const Matrix& a, const float* panel, int64_t step, const Target& c, int64_t rows,
                                    int64_t columns, int64_t depth) {
  const float* lines[kRows];
  UNROLLED for (int i = 0; i < kRows; ++i) {
    const int64_t row = std::min<int64_t>(i, rows - 1);
    UNROLLED for (int j = 0; j < kVectors * kLanes; j += 16) __builtin_prefetch(c.data + c.rows[row] + j, 1);
    lines[i] = a.data + a.rows[row];
    asm("" : "+r"(lines[i]));  // else the compiler adds the two offsets again at each step
  }
  Floats sums[kRows][kVectors] = {};
  _Pragma("GCC unroll 2") for (const Offset* column = a.columns; column < a.columns + depth; ++column) {
    Floats right[kVectors];
    UNROLLED for (int j = 0; j < kVectors; ++j) right[j] = Load(panel + j * kLanes);
    panel += step;
    UNROLLED for (int i = 0; i < kRows; ++i) {
      const Floats left = Splat(lines[i][*column]);
      UNROLLED for (int j = 0; j < kVectors; ++j) Products::AddTo(sums[i][j], left, right[j]);
    }
  }
  float* const result = c.data;
  const Offset* const result_rows = c.rows;
  const bool adds = c.adds;
  if (rows >= kRows && columns >= kVectors * kLanes && !adds) {  // the usual case, which a short depth makes count
    UNROLLED for (int i = 0; i < kRows; ++i) {
      float* to = result + result_rows[i];
      UNROLLED for (int j = 0; j < kVectors; ++j) Store(to + j * kLanes, sums[i][j]);
    }
    return;
  }
  UNROLLED for (int i = 0; i < kRows; ++i) {
    if (i >= rows) break;
    UNROLLED for (int j = 0; j < kVectors; ++j) {
      float* to = result + result_rows[i] + j * kLanes;
      const int64_t count = columns - j * kLanes;
      if (count > 0) Store(to, adds ? sums[i][j] + Load(to, count) : sums[i][j], count);
    }
  }
}

// One panel, from columns that do not lie side by side.
template <int kColumns>
void PackScattered(Matrix b, int64_t depth, int64_t columns, float* panel) {
  if (columns < kColumns) std::fill_n(panel, depth * kColumns, 0.0f);
  for (int64_t k = 0; k < depth; k += 8) {
    const int64_t rows = std::min<int64_t>(depth - k, 8);
    const bool is_transposed = rows == 8 && AreConsecutive(b.rows + k, 8);
    int64_t j = 0;
    for (; is_transposed && j + 8 <= columns; j += 8) {
      const float* lines[8];
      UNROLLED for (int i = 0; i < 8; ++i) lines[i] = b.data + b.rows[k] + b.columns[j + i];
      Transpose8(lines, panel + k * kColumns + j, kColumns);
    }
    for (; j < columns; ++j)
      for (int64_t i = k; i < k + rows; ++i) panel[i * kColumns + j] = b.data[b.rows[i] + b.columns[j]];
  }
}

// Some rows of `a`, copied close together. Where each column of a tile lies on a cache line of its own, as in a
// transposed matrix, those lines would drive one another out of the cache before the next panel needs them.
template <int kRows>
Matrix Gathered(Matrix a, int64_t rows, int64_t depth) {
  static const std::vector<Offset> across = Steps(kRows, 1), along = Steps(kDepth, kRows);
  thread_local Scratch<float> scratch;
  float* strip = scratch(kRows * kDepth);
  const bool is_one_run = AreConsecutive(a.rows, rows);
  for (int64_t k = 0; k < depth; ++k) {
    const float* column = a.data + a.columns[k];
    const float* later = a.data + a.columns[std::min(k + 8, depth - 1)];
    __builtin_prefetch(later + a.rows[0]);
    __builtin_prefetch(later + a.rows[rows - 1]);
    if (is_one_run)
      Copy(column + a.rows[0], rows, strip + k * kRows);
    else
      for (int64_t i = 0; i < rows; ++i) strip[k * kRows + i] = column[a.rows[i]];
  }
  return {strip, across.data(), along.data()};
}

// The product of `a` with a block of the right operand, which is in panels if it is packed, and else row after row.
template <int kVectors>
void Block(Matrix a, const float* b, bool is_packed, Target c, int64_t m, int64_t n, int64_t depth) {
  constexpr int kRows = TileRows(kVectors), kSomeRows = (2 * kRows + 2) / 3, kFewRows = (kRows + 2) / 3;
  constexpr int kColumns = kVectors * kLanes, kStrip = 4 * kRows;
  const int64_t step = is_packed ? kColumns : n, to_next_column = is_packed ? depth : 1;
  const bool gathers = n > 4 * kColumns && depth > 32 && a.columns[1] - a.columns[0] >= 16;
  for (int64_t first = 0, rows; first < m; first += rows) {
    rows = gathers ? std::min<int64_t>(m - first, kStrip) : m;
    const Matrix strip = gathers ? Gathered<kStrip>(a.From(first, 0), rows, depth) : a.From(first, 0);
    for (int64_t i = 0, height; i < rows; i += height) {
      // A tile of few rows waits for its own sums, so two of middling height are faster than a tall one and that.
      const int64_t left = rows - i;
      const bool is_middling = left <= kSomeRows || (kRows < left && left <= 2 * kSomeRows);
      height = left <= kFewRows ? kFewRows : is_middling ? kSomeRows : kRows;
      const auto tile = height == kRows       ? Tile<kRows, kVectors>
                        : height == kSomeRows ? Tile<kSomeRows, kVectors>
                                              : Tile<kFewRows, kVectors>;
      const Matrix lines = strip.From(i, 0);
      for (int64_t j = 0; j < n; j += kColumns)
        tile(lines, b + j * to_next_column, step, {c.data + j, c.rows + first + i, c.adds}, left, n - j, depth);
    }
  }
}

// Copies `depth` by `n` of b to panels as wide as a tile, one after another. The last is filled up with zeros.
template <int kVectors>
void PackBlock(Matrix b, int64_t depth, int64_t n, float* panels) {
  constexpr int kColumns = kVectors * kLanes;
  if (!AreConsecutive(b.columns, n)) {
    for (int64_t j = 0; j < n; j += kColumns)
      PackScattered<kColumns>(b.From(0, j), depth, std::min<int64_t>(n - j, kColumns), panels + j * depth);
    return;
  }
  for (int64_t k = 0; k < depth; ++k) {
    const float *row = b.data + b.columns[0] + b.rows[k],
                *later = b.data + b.columns[0] + b.rows[std::min(k + 8, depth - 1)];
    float* to = panels + k * kColumns;
    int64_t j = 0;
    for (; j + kColumns <= n; j += kColumns, to += kColumns * depth) {
      UNROLLED for (int i = 0; i < kColumns; i += 16) __builtin_prefetch(later + j + i);
      UNROLLED for (int i = 0; i < kColumns; i += kLanes) Store(to + i, Load(row + j + i));
    }
    if (j == n) continue;
    __builtin_prefetch(later + j);
    UNROLLED for (int i = 0; i < kColumns; i += kLanes)
        Store(to + i, j + i < n ? Load(row + j + i, n - j - i) : Floats{});
  }
}

// The width of tile that wastes the least on `n` columns, with its two functions.
struct Tiling {
  int64_t columns;
  decltype(&PackBlock<1>) pack;
  decltype(&Block<1>) multiply;

  template <int kVectors = kMostVectors>
  static Tiling For(int64_t n) {
    const Tiling widest{kVectors * kLanes, PackBlock<kVectors>, Block<kVectors>};
    if constexpr (kVectors > 1) {
      const Tiling narrower = For<kVectors - 1>(n);
      if (narrower.Cost(n) < widest.Cost(n)) return narrower;
    }
    return widest;
  }

  // A tile of one vector waits for its loads. Of the others, that of six rows runs best.
  int64_t Cost(int64_t n) const {
    return RoundUp(n, columns) * (columns == kLanes ? 150 : TileRows(columns / kLanes) == 6 ? 100 : 104);
  }
};

// Calls f(rows, columns) for each block of a right operand of `depth` by `n`.
template <typename F>
void EachBlock(int64_t depth, int64_t n, const Tiling& tiling, F f) {
  Range{0, n}.EachPart(kWidth, tiling.columns, [&](Range columns) {
    Range{0, depth}.EachPart(kDepth, 8, [&](Range rows) { f(rows, columns); });
  });
}

}  // namespace multiply

// c (m, n) = a (m, depth) b (depth, n), for a depth of one or more.
inline void Multiply(Matrix a, Matrix b, Target c, int64_t m, int64_t n, int64_t depth) {
  thread_local Scratch<float> scratch;
  float* panels = scratch(multiply::kDepth * multiply::kWidth);
  const auto tiling = multiply::Tiling::For(n);
  multiply::EachBlock(depth, n, tiling, [&](Range rows, Range columns) {
    tiling.pack(b.From(rows.first, columns.first), rows.count, columns.count, panels);
    const Target block{c.data + columns.first, c.rows, c.adds || rows.first > 0};
    tiling.multiply(a.From(0, rows.first), panels, true, block, m, columns.count, rows.count);
  });
}

// The same for a `b` that lies row after row, which is read in place. That pays if `CanReadInPlace`.
inline void MultiplyInPlace(Matrix a, const float* b, Target c, int64_t m, int64_t n, int64_t depth) {
  multiply::Tiling::For(n).multiply(a, b, false, c, m, n, depth);
}

// Whether it consists of whole tiles, and stays in the first-level cache.
inline bool CanReadInPlace(int64_t depth, int64_t n) {
  return depth <= multiply::kDepth && depth * n <= 6144 && n % multiply::Tiling::For(n).columns == 0;
}

// A right operand that is packed once, for many products.
class Packed {
 public:
  static int64_t Size(int64_t depth, int64_t n) { return depth * RoundUp(n, multiply::Tiling::For(n).columns); }

  Packed() = default;
  Packed(Matrix b, int64_t depth, int64_t n, Scratch<float>& scratch) : Packed(b, depth, n, scratch(Size(depth, n))) {}
  Packed(Matrix b, int64_t depth, int64_t n, float* memory)
      : depth_(depth), n_(n), tiling_(multiply::Tiling::For(n)), panels_(memory) {
    multiply::EachBlock(depth_, n_, tiling_, [&](Range rows, Range columns) {
      tiling_.pack(b.From(rows.first, columns.first), rows.count, columns.count, Panels(rows, columns));
    });
  }

  // c (m, n) = a (m, depth) times this.
  void Multiply(Matrix a, Target c, int64_t m) const {
    multiply::EachBlock(depth_, n_, tiling_, [&](Range rows, Range columns) {
      const Target block{c.data + columns.first, c.rows, c.adds || rows.first > 0};
      tiling_.multiply(a.From(0, rows.first), Panels(rows, columns), true, block, m, columns.count, rows.count);
    });
  }

 private:
  float* Panels(Range rows, Range columns) const {
    return panels_ + columns.first * depth_ + rows.first * RoundUp(columns.count, tiling_.columns);
  }

  int64_t depth_, n_;
  multiply::Tiling tiling_;
  float* panels_;
};

}  // namespace framework
