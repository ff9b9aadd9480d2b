// y = x W + bias, for a matrix W that is kept in int8 or bfloat16, and is read as it lies.
//
// W is cut into panels of 64 columns. A panel has a line of 64 words for each step down the depth, and a word of 32
// bits holds one column's next four bytes or two bfloat16s. So the layout suits vectors of any width, nothing is packed
// for a product, and a single row of x reads W from end to end. ops/quantized.py writes it.
#include "runtime.h"

namespace framework {
namespace {
namespace quantized {

constexpr int kPanel = 64;                       // columns
constexpr int kGroup = 64, kSteps = kGroup / 4;  // the depth that shares a scale in int8, and its lines
constexpr int kMostRows = kLanes == 16 ? 6 : 4;  // of a tile
constexpr int64_t kBlock = 96;                   // the rows that pass through a panel while it is in the cache
constexpr int kLinesAhead = 16;                  // how far the prefetching runs before the reading

INLINE Integers Words(const int32_t* from) {
  Integers words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

INLINE Floats AsFloats(Integers bits) { return reinterpret_cast<Floats>(bits); }

// The two lanes of each pair change places.
INLINE Floats Neighbours(Floats x) {
  typedef uint64_t Pairs __attribute__((vector_size(sizeof x)));
  const Pairs pairs = reinterpret_cast<Pairs>(x);
  return reinterpret_cast<Floats>(pairs << 32 | pairs >> 32);
}

// One group of a row of x, rounded to signed bytes. The scale keeps the sum of each pair within a byte too, so that
// a pair's products with unsigned weights add up within 16 bits, where AVX2 would otherwise clip them.
struct Group {
  int32_t words[kSteps];
  float scale;
  int32_t offset;  // takes away what the 128 that is added to each weight adds to a sum

  INLINE void Round(const float* x) {
    const auto greater = [](auto a, auto b) INLINED { return a > b ? a : b; };
    Floats sizes{}, totals{};
    UNROLLED for (int i = 0; i < kGroup; i += kLanes) {
      const Floats some = Load(x + i);
      sizes = greater(sizes, greater(Abs(some), Abs(some + Neighbours(some))));
    }
    const float step = Fold(sizes, greater) / 127, inverse = step > 0 ? 1 / step : 0;
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves that in the low bits.
    constexpr float kRounder = 12582912.0f;
    int32_t codes[kGroup];
    UNROLLED for (int i = 0; i < kGroup; i += kLanes) {
      const Floats rounded = Load(x + i) * inverse + kRounder;
      std::memcpy(codes + i, &rounded, sizeof rounded);
      totals += rounded - kRounder;
    }
    uint8_t* __restrict bytes = reinterpret_cast<uint8_t*>(words);
    for (int i = 0; i < kGroup; ++i) bytes[i] = codes[i];
    // An entry that is not finite makes the total NaN, and reaches the results through the scale.
    const float total = Sum(totals);
    scale = std::isnan(total) ? total : step;
    offset = std::isnan(total) ? 0 : -128 * static_cast<int32_t>(total);
  }
};

// Adds to each lane the products of its four unsigned bytes of `weights` with the four signed bytes of `word`.
// In assembly, since the flags of the build for AVX-512 do not allow these intrinsics.
template <bool kHasVnni>
INLINE void AddProducts(Integers weights, int32_t word, Integers& sums) {
#if defined(__AVX2__)
  if constexpr (kHasVnni) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(word + Integers{}));
  } else {
    Integers products;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sums), "=&v"(products)
        : "v"(weights), "v"(word + Integers{}), "v"(0x00010001 + Integers{}));
  }
#else
  UNROLLED for (int bit = 0; bit < 32; bit += 8) sums += (weights >> bit & 0xFF) * int32_t{int8_t(word >> bit)};
#endif
}

struct Product {
  const float *x, *bias;
  const int32_t* words;
  float* y;
  int64_t rows, depth, columns;
  // For int8: (panels, groups, kPanel), and what each row of W was standardised with.
  const float *scales = nullptr, *means = nullptr, *deviations = nullptr;

  int64_t Panels() const { return (columns + kPanel - 1) / kPanel; }

  // Writes a tile's sums and the bias, from this row and column on.
  template <int kRows, int kVectors>
  INLINE void Finish(const Floats (&sums)[kRows][kVectors], int64_t row, int64_t column) const {
    UNROLLED for (int j = 0; j < kVectors; ++j, column += kLanes) {
      const int64_t count = columns - column;
      if (count <= 0) break;
      const Floats added = Load(bias + column, count);
      UNROLLED for (int i = 0; i < kRows; ++i) Store(y + (row + i) * columns + column, sums[i][j] + added, count);
    }
  }
};

// The first tile that meets a panel finds it in memory. It asks for the lines ahead, on into the next panel.
template <int kVectors>
INLINE void PrefetchAhead(const int32_t* line) {
  UNROLLED for (int j = 0; j < kVectors * kLanes; j += 16) __builtin_prefetch(line + kLinesAhead * kPanel + j);
}

// A block of rows of x against weights in int8. Each group's sums are exact, and are then scaled.
template <bool kHasVnni>
class Int8Block {
 public:
  static constexpr int64_t kWorkOfAWeight = 8;  // in multiply-adds of floats, since it comes from memory
  static constexpr int64_t kSpeed = 3;          // over that of floats

  Int8Block(const Product& p, Range rows) : p_(p), rows_(rows), groups_(p.depth / kGroup) {
    thread_local Scratch<Group> scratch;
    rounded_ = scratch(groups_ * rows.count);
    thread_local Scratch<float> for_shifts;
    shifts_ = for_shifts(rows.count);
    for (int64_t i = 0; i < rows.count; ++i) {
      const float* x = p.x + (rows.first + i) * p.depth;
      Floats shift{};
      for (int64_t first = 0; first < p.depth; first += kGroup) {
        float scaled[kGroup];
        Floats part{};
        UNROLLED for (int k = 0; k < kGroup; k += kLanes) {
          const Floats some = Load(x + first + k);
          part += some * Load(p.means + first + k);
          Store(scaled + k, some * Load(p.deviations + first + k));
        }
        shift += part;
        rounded_[first / kGroup * rows.count + i].Round(scaled);
      }
      shifts_[i] = Sum(shift);
    }
  }

  template <int kRows, int kVectors>
  __attribute__((noinline)) void Tile(int64_t row, int64_t column) const {
    const int32_t* line = p_.words + column / kPanel * groups_ * kSteps * kPanel + column % kPanel;
    const float* scales = p_.scales + column / kPanel * groups_ * kPanel + column % kPanel;
    const Group* left = rounded_ + row - rows_.first;
    Floats totals[kRows][kVectors];
    UNROLLED for (int i = 0; i < kRows; ++i) {
      UNROLLED for (int j = 0; j < kVectors; ++j) totals[i][j] = Splat(shifts_[row - rows_.first + i]);
    }
    for (int64_t group = 0; group < groups_; ++group, left += rows_.count, scales += kPanel) {
      asm("" : "+m"(totals));  // keeps them in memory, since the sums need the registers
      Integers sums[kRows][kVectors];
      UNROLLED for (int i = 0; i < kRows; ++i) {
        UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] = left[i].offset + Integers{};
      }
      UNROLLED for (int j = 0; j < kVectors * kLanes; j += 16) Prefetch(scales + 2 * kPanel + j);
      _Pragma("GCC unroll 4") for (int step = 0; step < kSteps; ++step, line += kPanel) {
        PrefetchAhead<kVectors>(line);
        Integers weights[kVectors];
        UNROLLED for (int j = 0; j < kVectors; ++j) weights[j] = Words(line + j * kLanes);
        UNROLLED for (int i = 0; i < kRows; ++i) {
          UNROLLED for (int j = 0; j < kVectors; ++j)
              AddProducts<kHasVnni>(weights[j], left[i].words[step], sums[i][j]);
        }
      }
      UNROLLED for (int i = 0; i < kRows; ++i) {
        UNROLLED for (int j = 0; j < kVectors; ++j) {
          totals[i][j] += __builtin_convertvector(sums[i][j], Floats) * left[i].scale * Load(scales + j * kLanes);
        }
      }
    }
    p_.Finish(totals, row, column);
  }

 private:
  const Product p_;
  const Range rows_;
  const int64_t groups_;
  Group* rounded_;  // (groups, rows)
  float* shifts_;   // each row's product with the means
};

// The same against weights in bfloat16, which is the upper half of a float. x is not rounded.
class Bfloat16Block {
 public:
  static constexpr int64_t kWorkOfAWeight = 16, kSpeed = 1;

  Bfloat16Block(const Product& p, Range) : p_(p) {}

  template <int kRows, int kVectors>
  __attribute__((noinline)) void Tile(int64_t row, int64_t column) const {
    const int64_t depth = p_.depth;
    const int32_t* line = p_.words + column / kPanel * (depth / 2) * kPanel + column % kPanel;
    const float* left = p_.x + row * depth;
    Floats sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < depth; k += 2, line += kPanel) {
      PrefetchAhead<kVectors>(line);
      UNROLLED for (int half = 0; half < 2; ++half) {
        asm("" : "+r"(line));  // the words are loaded again, since no registers are left to keep them
        Floats weights[kVectors];
        UNROLLED for (int j = 0; j < kVectors; ++j) {
          const Integers words = Words(line + j * kLanes);
          weights[j] = AsFloats(half ? words & ~0xFFFF : words << 16);
        }
        UNROLLED for (int i = 0; i < kRows; ++i) {
          UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] += Splat(left[i * depth + k + half]) * weights[j];
        }
      }
    }
    p_.Finish(sums, row, column);
  }

 private:
  const Product p_;
};

// Takes rows through one panel, in the tallest tiles that they fill.
template <int kRows, typename Block>
void ThroughPanel(const Block& block, Range rows, Range columns) {
  constexpr int kVectors = kRows == 1 || kLanes == 16 ? kPanel / kLanes : 2;
  for (; rows.count >= kRows; rows = {rows.first + kRows, rows.count - kRows})
    for (int64_t column = columns.first; column < columns.end(); column += kVectors * kLanes)
      block.template Tile<kRows, kVectors>(rows.first, column);
  if constexpr (kRows > 1) ThroughPanel<kRows - 1>(block, rows, columns);
}

// Threads share out the rows if there are many. Otherwise they share out the panels, so that each is read once.
template <typename Block>
void MultiplyIn(Pool& pool, const Product& p) {
  const int64_t work = p.depth * p.columns * (Block::kWorkOfAWeight + p.rows / Block::kSpeed);
  const bool by_rows = p.rows >= kBlock * std::max<int64_t>(pool.num_threads(), 1);
  const int64_t parts = Parts(pool, by_rows ? p.rows / kBlock : p.Panels(), work);
  Parallel(pool, parts, [&](int64_t part) {
    const Range all_rows{0, p.rows}, all_columns{0, p.columns};
    const Range columns = by_rows ? all_columns : all_columns.Part(part, parts, kPanel);
    (by_rows ? all_rows.Part(part, parts, kMostRows) : all_rows).EachPart(kBlock, kMostRows, [&](Range rows) {
      const Block block(p, rows);
      columns.EachPart(kPanel, kPanel, [&](Range panel) { ThroughPanel<kMostRows>(block, rows, panel); });
    });
  });
}

template <typename Codes>
Product Checked(const Input& x, const Input& bias, const Codes& codes, Output& y) {
  const auto in = x.dimensions(), out = y->dimensions(), stored = codes.dimensions();
  EXPECT(HasRank(x, 2) && HasRank(*y, 2) && HasRank(codes, 4));
  const auto words = static_cast<const int32_t*>(codes.untyped_data());
  const Product p{x.typed_data(), bias.typed_data(), words, y->typed_data(), in[0], in[1], out[1]};
  const bool is_packed = stored[0] == p.Panels() && stored[2] == kPanel && stored[3] * sizeof *codes.typed_data() == 4;
  const bool fits = stored[1] * stored[3] == p.depth && out[0] == p.rows && int64_t(bias.element_count()) == p.columns;
  EXPECT(is_packed && fits && p.depth % kGroup == 0);
  return p;
}

void Int8Product(Pool pool, Input x, Input bias, ffi::Buffer<ffi::U8> codes, Input scales, Input moments, Output y) {
  Product p = Checked(x, bias, codes, y);
  EXPECT(Entries(scales) * kGroup == Entries(codes) && Entries(moments) == 2 * p.depth);
  p.scales = scales.typed_data();
  p.means = moments.typed_data();
  p.deviations = p.means + p.depth;
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512vnni")) return MultiplyIn<Int8Block<true>>(pool, p);
#endif
  MultiplyIn<Int8Block<false>>(pool, p);
}

void Bfloat16Product(Pool pool, Input x, Input bias, ffi::Buffer<ffi::U16> codes, Output y) {
  MultiplyIn<Bfloat16Block>(pool, Checked(x, bias, codes, y));
}

}  // namespace quantized
}  // namespace

FRAMEWORK_HANDLER(int8_product, quantized::Int8Product, IN IN.Arg<ffi::Buffer<ffi::U8>>() IN IN OUT);
FRAMEWORK_HANDLER(bfloat16_product, quantized::Bfloat16Product, IN IN.Arg<ffi::Buffer<ffi::U16>>() OUT);

}  // namespace framework
