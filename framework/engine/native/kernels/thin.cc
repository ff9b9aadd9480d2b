// The product of a few rows with a large matrix, as in generating text. Reading the matrix takes all the time, so it
// is read once, in the order in which it lies, and nothing is packed.
#include "runtime.h"

namespace framework {
namespace {

constexpr int kLines = 8;               // of the matrix, which are read side by side
constexpr int64_t kWorkOfAnEntry = 16;  // in multiply-adds, since it comes from memory

struct Thin {
  const float *a, *b;
  float* c;
  int64_t m, depth, n;
};

// Adds the share of kCount lines of b (depth, n), from `first` on, to some columns of c.
template <int kCount>
INLINE void AddLines(const Thin p, int64_t first, Range columns) {
  for (int64_t i = 0; i < p.m; ++i) {
    Floats left[kCount];
    UNROLLED for (int k = 0; k < kCount; ++k) left[k] = Splat(p.a[i * p.depth + first + k]);
    const float* lines = p.b + first * p.n + columns.first;
    // Each row asks for its part of the next lines, so that they arrive while it is working on these.
    const float* next = lines + (kCount + i % kCount) * p.n;
    float* to = p.c + i * p.n + columns.first;
    EachVector(columns.count, [&](int64_t j, int64_t count) INLINED {
      Floats sum = left[0] * Load(lines + j, count);
      UNROLLED for (int k = 1; k < kCount; ++k) sum += left[k] * Load(lines + k * p.n + j, count);
      Prefetch(next + j);
      Accumulate(to + j, sum, count);
    });
  }
}

// kCount columns of c, from `first` on, from as many lines of b (n, depth).
template <int kCount>
INLINE void DotLines(const Thin p, int64_t first) {
  const float* lines = p.b + first * p.depth;
  for (int64_t i = 0; i < p.m; ++i) {
    const float* next = lines + (kCount + i % kCount) * p.depth;
    Floats sums[kCount] = {};
    EachVector(p.depth, [&](int64_t k, int64_t count) INLINED {
      const Floats left = Load(p.a + i * p.depth + k, count);
      UNROLLED for (int j = 0; j < kCount; ++j) sums[j] += left * Load(lines + j * p.depth + k, count);
      Prefetch(next + k);
    });
    UNROLLED for (int j = 0; j < kCount; ++j) p.c[i * p.n + first + j] = Sum(sums[j]);
  }
}

// c (m, n) = a (m, depth) b, where b is (depth, n). Each thread takes some of the depth, which lies together.
void ThinProduct(Pool pool, Input a, Input b, Output c) {
  const int64_t m = Length(a), depth = Width(a), n = Width(b);
  EXPECT(HasRank(a, 2) && HasShape(b, {depth, n}) && HasShape(*c, {m, n}));
  const int64_t parts =
      Parts(pool, std::min<int64_t>(depth, std::max<int64_t>(pool.num_threads(), 1)), kWorkOfAnEntry * depth * n);
  const PartialSums sums(c, parts);
  Parallel(pool, parts, [&](int64_t part) {
    const Thin product{a.typed_data(), b.typed_data(), sums[part], m, depth, n};
    const Range own = Range{0, depth}.Part(part, parts);
    std::fill_n(product.c, m * n, 0.0f);
    Range{0, n}.EachPart(4096, kLanes, [&](Range columns) {
      int64_t k = own.first;
      for (; k + kLines <= own.end(); k += kLines) AddLines<kLines>(product, k, columns);
      for (; k < own.end(); ++k) AddLines<1>(product, k, columns);
    });
  });
  sums.Add(pool);
}

// The same, where b is given transposed.
void ThinProductTransposed(Pool pool, Input a, Input b, Output c) {
  const Thin product{a.typed_data(), b.typed_data(), c->typed_data(), Length(a), Width(a), Length(b)};
  EXPECT(HasRank(a, 2) && HasShape(b, {product.n, product.depth}) && HasShape(*c, {product.m, product.n}));
  ParallelRows(pool, product.n, kWorkOfAnEntry * b.element_count(), [&](Range columns) {
    int64_t j = columns.first;
    for (; j + kLines <= columns.end(); j += kLines) DotLines<kLines>(product, j);
    for (; j < columns.end(); ++j) DotLines<1>(product, j);
  });
}

}  // namespace

FRAMEWORK_HANDLER(thin_product, ThinProduct, IN IN OUT);
FRAMEWORK_HANDLER(thin_product_transposed, ThinProductTransposed, IN IN OUT);

}  // namespace framework
