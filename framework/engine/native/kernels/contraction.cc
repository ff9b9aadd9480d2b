// Sums of products over any axes of two arrays: matrix products, and convolutions with their gradients.
//
// contraction.py describes each of those as grids of offsets.
#include "bfloat16.h"
#include "grid.h"
#include "multiply.h"
#include "winograd.h"

namespace framework {
namespace {

// For each group, c (rows, columns) = a (rows, depth) b (depth, columns). The columns of c are consecutive.
struct Product {
  Grid a_groups, b_groups, c_groups, a_rows, c_rows, a_depth, b_depth, b_columns;

  explicit Product(Reader& r)
      : a_groups(r), b_groups(r), c_groups(r), a_rows(r), c_rows(r), a_depth(r), b_depth(r), b_columns(r) {
    EXPECT(a_groups.size() == b_groups.size() && a_groups.size() == c_groups.size());
    EXPECT(a_rows.size() == c_rows.size() && a_depth.size() == b_depth.size());
  }

  bool LiesWithin(int64_t a_entries, int64_t b_entries, int64_t c_entries) const {
    return Reach({&a_groups, &a_rows, &a_depth}).IsWithin(a_entries) &&
           Reach({&b_groups, &b_depth, &b_columns}).IsWithin(b_entries) &&
           Reach({&c_groups, &c_rows}).IsWithin(c_entries - (b_columns.size() - 1));
  }
};

// An array as if it had zeros before and after it on each axis.
class Padded {
 public:
  // `padding` has the size of each axis, then the zeros before it, then its size with all zeros. It may be empty.
  Padded(const Input& array, Ints padding)
      : data_(array.typed_data()),
        rank_(padding.size() / 3),
        sizes_(padding.begin()),
        before_(sizes_ + rank_),
        padded_(before_ + rank_),
        entries_(rank_ ? Volume(Ints(padded_, rank_)) : Entries(array)) {
    EXPECT(padding.size() % 3 == 0 && (!rank_ || Volume(Ints(sizes_, rank_)) == Entries(array)));
    for (int64_t i = 0; i < rank_; ++i) EXPECT(before_[i] >= 0 && before_[i] + sizes_[i] <= padded_[i]);
  }

  bool HasZeros() const { return rank_ > 0; }

  // An address at which the offsets from `first` to `last` can be read, until this thread's next call.
  const float* Covering(int64_t first, int64_t last) const {
    thread_local Scratch<float> scratch;
    const int64_t length = padded_[rank_ - 1], size = sizes_[rank_ - 1], before = before_[rank_ - 1];
    const Range lines{first / length, last / length - first / length + 1};
    float *copy = scratch(lines.count * length), *to = copy;
    for (int64_t line = lines.first; line < lines.end(); ++line, to += length) {
      const float* from = Line(line);
      std::fill_n(to, from ? before : length, 0.0f);
      if (!from) continue;
      std::copy_n(from, size, to + before);
      std::fill(to + before + size, to + length, 0.0f);
    }
    return copy - lines.first * length;
  }

  const float* data() const { return data_; }
  int64_t entries() const { return entries_; }

 private:
  // The values of one line along the last axis, or null if it is all zeros.
  const float* Line(int64_t line) const {
    int64_t offset = 0;
    for (int64_t axis = rank_ - 2, step = sizes_[rank_ - 1]; axis >= 0; line /= padded_[axis], step *= sizes_[axis--]) {
      const int64_t index = line % padded_[axis] - before_[axis];
      if (index < 0 || index >= sizes_[axis]) return nullptr;
      offset += index * step;
    }
    return data_ + offset;
  }

  const float* data_;
  int64_t rank_;
  const int64_t *sizes_, *before_, *padded_;
  int64_t entries_;
};

// Products of one column each, whose groups are consecutive in all three arrays: a vector holds one entry of several.
template <int kRows>
void AcrossGroups(Matrix a, Matrix b, Target c, int64_t m, int64_t depth, int64_t groups) {
  for (int64_t first = 0; first < m; first += kRows) {
    EachVector(groups, [&](int64_t group, int64_t count) INLINED {
      const float* lines[kRows];
      UNROLLED for (int i = 0; i < kRows; ++i) lines[i] = a.data + a.rows[std::min(first + i, m - 1)] + group;
      Floats sums[kRows] = {};
      for (int64_t k = 0; k < depth; ++k) {
        const Floats right = Load(b.data + b.rows[k] + group, count);
        UNROLLED for (int i = 0; i < kRows; ++i) sums[i] += Load(lines[i] + a.columns[k], count) * right;
      }
      UNROLLED for (int i = 0; i < kRows; ++i) {
        if (first + i >= m) break;
        float* to = c.data + c.rows[first + i] + group;
        Store(to, c.adds ? sums[i] + Load(to, count) : sums[i], count);
      }
    });
  }
}

// What one thread does of a product.
struct Share {
  Range groups, rows, columns, depth;
};

bool IsAcrossGroups(const Product& p) {
  const int64_t last = p.a_groups.size() - 1;
  return p.b_columns.size() == 1 && last && p.a_groups[last] == last && p.b_groups[last] == last &&
         p.c_groups[last] == last;
}

void Compute(const Product& p, const Padded& a, const float* b, float* c, Share share, bool adds, bool rounds) {
  thread_local Scratch<Offset> tables[5];
  // Pieces of a padded array are small enough to stay in the cache between being copied and being read.
  const bool is_across_groups = IsAcrossGroups(p);
  const int64_t piece = is_across_groups ? std::max<int64_t>(8192 / share.groups.count, 128) : 1024;
  const Offset* b_columns = p.b_columns.Table(share.columns, tables[0](share.columns.count));
  share.rows.EachPart(piece, 24, [&](Range rows) {
    const Offset* a_rows = p.a_rows.Table(rows, tables[1](rows.count));
    const Offset* c_rows = p.c_rows.Table(rows, tables[2](rows.count));
    share.depth.EachPart(piece, 8, [&](Range depth) {
      Matrix left{a.data(), a_rows, p.a_depth.Table(depth, tables[3](depth.count))};
      const Offset* b_depth = p.b_depth.Table(depth, tables[4](depth.count));
      if (a.HasZeros()) {  // the offsets in `a` never decrease
        const int64_t last =
            p.a_groups[share.groups.end() - 1] + a_rows[rows.count - 1] + left.columns[depth.count - 1];
        left.data = a.Covering(p.a_groups[share.groups.first] + a_rows[0] + left.columns[0], last);
      }
      for (int64_t group = share.groups.first; group < share.groups.end(); ++group) {
        const Matrix own{left.data + p.a_groups[group], left.rows, left.columns};
        const Matrix right{b + p.b_groups[group], b_depth, b_columns};
        const Target target{c + p.c_groups[group] + share.columns.first, c_rows,
                            adds || depth.first > share.depth.first};
        if (is_across_groups) return AcrossGroups<9>(own, right, target, rows.count, depth.count, share.groups.count);
        (rounds ? MultiplyInBfloat16 : Multiply)(own, right, target, rows.count, share.columns.count, depth.count);
      }
    });
  });
}

// Cuts a product along the axis that leaves the least for every part to read or write whole.
struct Division {
  Share whole;
  Range Share::* axis = &Share::rows;
  int64_t unit = 12, parts;

  Division(const Pool& pool, const Product& p, bool is_padded, bool is_alone, int64_t overlapping)
      : whole{{0, p.a_groups.size()}, {0, p.a_rows.size()}, {0, p.b_columns.size()}, {0, p.a_depth.size()}} {
    const int64_t groups = whole.groups.count, m = whole.rows.count, n = whole.columns.count, depth = whole.depth.count;
    const bool is_across_groups = IsAcrossGroups(p);
    const int64_t work = groups * (m + 8) * (is_across_groups ? 4 : RoundUp(n, kLanes)) * (depth + 8);
    if (overlapping)
      unit = overlapping;
    else if (!is_padded && !is_across_groups && groups >= pool.num_threads())
      axis = &Share::groups, unit = 1;
    else if (is_alone && depth > 4 * std::max(m, n))
      axis = &Share::depth, unit = 8;
    else if (n > m)
      axis = &Share::columns, unit = multiply::Tiling::For(n).columns;
    // More parts than threads pay only if each is long enough to make up for what it reads whole.
    const int64_t length = (whole.*axis).count, most = std::max(length / (unit > 1 ? 256 : 1), pool.num_threads());
    parts = Parts(pool, std::clamp<int64_t>(length / unit, 1, std::max<int64_t>(most, 1)), work);
    if (parts > pool.num_threads() && pool.num_threads()) parts -= parts % pool.num_threads();
  }

  Share operator[](int64_t part) const {
    Share share = whole;
    share.*axis = (whole.*axis).Part(part, parts, unit);
    return share;
  }
};

// A convolution's faster method, as convolution.py numbers them, and then its settings. False if it did not serve.
bool TakeShortcut(Pool& pool, const Input& a, const Input& b, Output& c, Ints shortcut) {
  Reader reader(shortcut);
  if (reader.AtEnd()) return false;
  const int64_t method = reader.Number();
  if (method == 2) return winograd::KernelGradient(pool, a, b, c, reader.Numbers(2));
  return winograd::Convolve(pool, a, b, c, reader.Numbers(2), method == 1);
}

// With `clear`, `c` begins as zeros. Unless `overlapping` is 0, the products add to it, and each run of that many rows
// may add to the same entries. With `rounds`, the operands are multiplied in bfloat16.
void Contract(Pool pool, Input a, Input b, Output c, Ints products, Ints padding, int64_t clear, int64_t overlapping,
              Ints shortcut, int64_t rounds) {
  if (TakeShortcut(pool, a, b, c, shortcut)) return;
  const Padded left(a, padding);
  if (const int64_t size = c->element_count(); clear)
    ParallelRows(pool, size, 4 * size,
                 [&](Range some) { std::fill_n(c->typed_data() + some.first, some.count, 0.0f); });
  std::vector<Product> all;
  for (Reader reader(products); !reader.AtEnd();) all.emplace_back(reader);
  for (const Product& product : all) {
    EXPECT(product.LiesWithin(left.entries(), Entries(b), Entries(*c)));
    const Division division(pool, product, left.HasZeros(), all.size() == 1 && !clear, overlapping);
    const bool is_partial = division.axis == &Share::depth;
    const PartialSums sums(c, is_partial ? division.parts : 1);
    Parallel(pool, division.parts, [&](int64_t part) {
      Compute(product, left, b.typed_data(), sums[is_partial ? part : 0], division[part], overlapping, rounds);
    });
    sums.Add(pool);
  }
}

}  // namespace

FRAMEWORK_HANDLER(contract, Contract,
                  IN IN OUT NUMBERS(products) NUMBERS(padding) NUMBER(clear) NUMBER(overlapping) NUMBERS(shortcut)
                      NUMBER(rounds));

}  // namespace framework
