// dropout(softmax(where(visible, q kᵀ + bias, hidden))) v and its gradient, for arrays of (batch, time, heads, size).
//
// A thread takes one head at a time, and a block of its queries at a time, so the weights never leave the cache. The
// gradient computes them again.
#include "functions.h"
#include "multiply.h"
#include "noise.h"

namespace framework {
namespace {

// An array of (batch, heads, queries, keys), in which any size but the last may be 1. It is empty if there is none.
class PerPair {
 public:
  PerPair(const Input& array, int64_t batch, int64_t heads, int64_t queries, int64_t keys)
      : data_(array.element_count() ? array.typed_data() : nullptr), shape_(array.dimensions()) {
    const auto fits = [&](int axis, int64_t size) { return shape_[axis] == 1 || shape_[axis] == size; };
    EXPECT(!data_ || (HasRank(array, 4) && fits(0, batch) && fits(1, heads) && fits(2, queries) && shape_[3] == keys));
  }

  const float* Row(int64_t example, int64_t head, int64_t query) const {
    if (!data_) return nullptr;
    return data_ + ((example % shape_[0] * shape_[1] + head % shape_[1]) * shape_[2] + query % shape_[2]) * shape_[3];
  }

 private:
  const float* data_;
  Ints shape_;
};

int64_t Size(const Input& array, int axis) {
  EXPECT(HasRank(array, 4));
  return array.dimensions()[axis];
}

float Only(const Input& array) {
  EXPECT(Entries(array) == 1);
  return *array.typed_data();
}

using Key = ffi::Buffer<ffi::U64>;

// A weight is kept where the key's number for its position is below a threshold.
class Dropout {
 public:
  // The key is empty if no weight is dropped.
  Dropout(const Key& key, const Input& keep) : key_(Entries(key) ? key.typed_data() : nullptr), keep_(Only(keep)) {
    EXPECT(!key_ || Entries(key) == 2);
  }

  explicit operator bool() const { return key_; }

  // The numbers for the weights from position `first` on, which hold until this thread's next call.
  const float* Draws(int64_t first, int64_t size) const {
    thread_local Scratch<float> scratch;
    float* draws = scratch(size + kLanes);
    Noise(key_).Fill(first, size, draws);
    return draws;
  }

  void Apply(const float* draws, int64_t size, float* values) const {
    EachVector(size, [=, keep = keep_](int64_t i, int64_t count) INLINED {
      Store(values + i, Load(draws + i, count) < keep ? Load(values + i, count) : Floats{}, count);
    });
  }

 private:
  const uint64_t* key_;
  float keep_;
};

// The heads of one array of (batch, time, heads, size), as matrices.
class Heads {
 public:
  explicit Heads(const Input& array)
      : data_(array.typed_data()),
        batch(Length(array)),
        time(Size(array, 1)),
        heads(Size(array, 2)),
        size(Size(array, 3)),
        rows_(Steps(time, heads * size)),
        columns_(Steps(size, 1)) {}

  // The heads of all examples are numbered in turn.
  Matrix From(int64_t head, int64_t row = 0) const { return {Start(head), rows_.data() + row, columns_.data()}; }
  Target To(int64_t head, int64_t row = 0, bool adds = false) const { return {Start(head), rows_.data() + row, adds}; }

 private:
  float* Start(int64_t head) const { return data_ + (head / heads * time * heads + head % heads) * size; }
  float* data_;

 public:
  const int64_t batch, time, heads, size;

 private:
  std::vector<Offset> rows_, columns_;
};

// A NaN is passed over by the maximum, and then reaches every weight through the sum.
void Softmax(float* row, int64_t keys, const float* is_visible, const float* added, float hidden) {
  Floats greatest = Splat(-INFINITY), sum{};
  EachVector(keys, [&](int64_t i, int64_t count) INLINED {
    Floats score = Load(row + i, count);
    if (added) score += Load(added + i, count);
    if (is_visible) score = Load(is_visible + i, count) != 0 ? score : Splat(hidden);
    Store(row + i, score, count);
    greatest = (score > greatest) & FirstLanes(count) ? score : greatest;
  });
  const float maximum = Fold(greatest, [](float a, float b) { return a > b ? a : b; });
  EachVector(keys, [&](int64_t i, int64_t count) INLINED {
    const Floats power = Exp(Load(row + i, count) - maximum);
    Store(row + i, power, count);
    sum += FirstLanes(count) ? power : Floats{};
  });
  const float scale = 1 / Sum(sum);
  EachVector(keys, [&](int64_t i, int64_t count) { Store(row + i, Load(row + i, count) * scale, count); });
}

struct Attention {
  static constexpr int64_t kQueries = 96;
  const Heads q, k, v;
  const PerPair visible, bias;
  const float hidden;
  const int64_t keys, all_heads;
  const std::vector<Offset> rows, columns;  // of a block of weights

  Attention(const Input& q, const Input& k, const Input& v, const Input& visible, const Input& bias,
            const Input& hidden)
      : q(q),
        k(k),
        v(v),
        visible(visible, this->q.batch, this->q.heads, this->q.time, this->k.time),
        bias(bias, this->q.batch, this->q.heads, this->q.time, this->k.time),
        hidden(Only(hidden)),
        keys(this->k.time),
        all_heads(this->q.batch * this->q.heads),
        rows(Steps(kQueries, keys)),
        columns(Steps(keys, 1)) {
    EXPECT(HasShape(k, {this->q.batch, keys, this->q.heads, this->q.size}));
    EXPECT(HasShape(v, {this->q.batch, keys, this->q.heads, this->v.size}));
  }

  bool IsOutput(const Input& array) const { return HasShape(array, {q.batch, q.time, q.heads, v.size}); }
  int64_t Position(int64_t head, int64_t query) const { return (head * q.time + query) * keys; }
  int64_t Work() const { return all_heads * q.time * keys * (q.size + v.size + 32); }
  Matrix Block(const float* data) const { return {data, rows.data(), columns.data()}; }
  const float* Visible(int64_t head, int64_t query) const { return visible.Row(head / q.heads, head % q.heads, query); }

  // Writes the weights of some queries. `keys_transposed` is the head's kᵀ.
  void Weights(int64_t head, Range queries, const Packed& keys_transposed, float* weights) const {
    keys_transposed.Multiply(q.From(head, queries.first), {weights, rows.data()}, queries.count);
    for (int64_t query = queries.first; query < queries.end(); ++query, weights += keys)
      Softmax(weights, keys, Visible(head, query), bias.Row(head / q.heads, head % q.heads, query), hidden);
  }

  // Turns the gradient of a row of weights into that of its scores.
  void SoftmaxGradient(const float* weights, const float* is_visible, float* row) const {
    Floats sum{};
    EachVector(keys, [&](int64_t i, int64_t count) { sum += Load(weights + i, count) * Load(row + i, count); });
    const float mean = Sum(sum);
    EachVector(keys, [&](int64_t i, int64_t count) INLINED {
      const Floats gradient = Load(weights + i, count) * (Load(row + i, count) - mean);
      Store(row + i, is_visible ? Load(is_visible + i, count) != 0 ? gradient : Floats{} : gradient, count);
    });
  }
};

thread_local Scratch<float> attention_scratch[5];

void Attend(Pool pool, Input q, Input k, Input v, Input visible, Input bias, Input hidden, Key key, Input keep,
            Output result) {
  const Attention a(q, k, v, visible, bias, hidden);
  const Dropout dropout(key, keep);
  EXPECT(a.IsOutput(*result));
  const Heads out(*result);
  ParallelRows(pool, a.all_heads, a.Work(), [&](Range heads) {
    float* weights = attention_scratch[0](a.kQueries * a.keys);
    for (int64_t head = heads.first; head < heads.end(); ++head) {
      const Packed keys_transposed(a.k.From(head).Transposed(), a.k.size, a.keys, attention_scratch[1]);
      const Packed values(a.v.From(head), a.keys, a.v.size, attention_scratch[2]);
      Range{0, a.q.time}.EachPart(a.kQueries, 12, [&](Range queries) {
        a.Weights(head, queries, keys_transposed, weights);
        if (const int64_t size = queries.count * a.keys; dropout)
          dropout.Apply(dropout.Draws(a.Position(head, queries.first), size), size, weights);
        values.Multiply(a.Block(weights), out.To(head, queries.first), queries.count);
      });
    }
  });
}

// The sum of `keys` rows of `size` values, each times its weight.
void Mix(const float* weights, const float* values, int64_t keys, int64_t size, float* result) {
  constexpr int kVectors = 4;
  for (int64_t first = 0; first < size; first += kVectors * kLanes) {
    Floats sums[kVectors] = {};
    const auto each_vector = [&](auto f) INLINED {
      UNROLLED for (int j = 0; j < kVectors; ++j) if (const int64_t at = first + j * kLanes; at < size) f(sums[j], at);
    };
    for (int64_t key = 0; key < keys; ++key)
      each_vector([&](Floats& sum, int64_t at)
                      INLINED { sum += weights[key] * Load(values + key * size + at, size - at); });
    each_vector([&](Floats& sum, int64_t at) INLINED { Store(result + at, sum, size - at); });
  }
}

// For a few queries and a cache of many keys, as in generating text. These arrays are (batch, heads, time, size), as
// the cache holds them. Nothing is packed, and a hidden key is not read.
void AttendFew(Pool pool, Input q, Input k, Input v, Input visible, Input bias, Input hidden, Output result) {
  const int64_t batch = Size(q, 0), heads = Size(q, 1), queries = Size(q, 2), depth = Size(q, 3);
  const int64_t all_heads = batch * heads, keys = Size(k, 2), size = Size(v, 3);
  EXPECT(HasShape(k, {batch, heads, keys, depth}) && HasShape(v, {batch, heads, keys, size}));
  EXPECT(HasShape(*result, {batch, heads, queries, size}) && Entries(hidden) == 1);
  const PerPair all_visible(visible, batch, heads, queries, keys), all_bias(bias, batch, heads, queries, keys);
  ParallelRows(pool, all_heads, all_heads * keys * (depth + size) * (16 + 4 * queries), [&](Range some) {
    float* weights = attention_scratch[0](keys);
    for (int64_t row = some.first * queries; row < some.end() * queries; ++row) {
      const int64_t head = row / queries;
      const float* is_visible = all_visible.Row(head / heads, head % heads, row % queries);
      const float *query = q.typed_data() + row * depth, *key = k.typed_data() + head * keys * depth;
      for (int64_t i = 0; i < keys; ++i, key += depth) {
        if (is_visible && !is_visible[i]) continue;  // `Softmax` puts `hidden` in its place
        Floats sum{};
        EachVector(depth,
                   [&](int64_t j, int64_t count) INLINED { sum += Load(query + j, count) * Load(key + j, count); });
        weights[i] = Sum(sum);
      }
      Softmax(weights, keys, is_visible, all_bias.Row(head / heads, head % heads, row % queries), *hidden.typed_data());
      Mix(weights, v.typed_data() + head * keys * size, keys, size, result->typed_data() + row * size);
    }
  });
}

void AttendGradient(Pool pool, Input q, Input k, Input v, Input visible, Input bias, Input hidden, Key key, Input keep,
                    Input d_result, Output d_q, Output d_k, Output d_v) {
  const Attention a(q, k, v, visible, bias, hidden);
  const Dropout dropout(key, keep);
  EXPECT(a.IsOutput(d_result) && AreAlike(*d_q, q) && AreAlike(*d_k, k) && AreAlike(*d_v, v));
  const Heads d_out(d_result), dq(*d_q), dk(*d_k), dv(*d_v);
  ParallelRows(pool, a.all_heads, 2 * a.Work(), [&](Range heads) {
    float *weights = attention_scratch[0](a.kQueries * a.keys), *d_scores = attention_scratch[4](a.kQueries * a.keys);
    for (int64_t head = heads.first; head < heads.end(); ++head) {
      const Packed keys_transposed(a.k.From(head).Transposed(), a.k.size, a.keys, attention_scratch[1]);
      const Packed values_transposed(a.v.From(head).Transposed(), a.v.size, a.keys, attention_scratch[2]);
      const Packed keys(a.k.From(head), a.keys, a.k.size, attention_scratch[3]);
      Range{0, a.q.time}.EachPart(a.kQueries, 12, [&](Range queries) {
        const int64_t first = queries.first, count = queries.count;
        a.Weights(head, queries, keys_transposed, weights);
        values_transposed.Multiply(d_out.From(head, first), {d_scores, a.rows.data()}, count);
        const float* draws = dropout ? dropout.Draws(a.Position(head, first), count * a.keys) : nullptr;
        if (draws) dropout.Apply(draws, count * a.keys, d_scores);
        for (int64_t i = 0; i < count; ++i)
          a.SoftmaxGradient(weights + i * a.keys, a.Visible(head, first + i), d_scores + i * a.keys);
        if (draws) dropout.Apply(draws, count * a.keys, weights);
        keys.Multiply(a.Block(d_scores), dq.To(head, first), count);
        Multiply(a.Block(d_scores).Transposed(), a.q.From(head, first), dk.To(head, 0, first > 0), a.keys, a.k.size,
                 count);
        Multiply(a.Block(weights).Transposed(), d_out.From(head, first), dv.To(head, 0, first > 0), a.keys, a.v.size,
                 count);
      });
    }
  });
}

}  // namespace

FRAMEWORK_HANDLER(attend, Attend, IN IN IN IN IN IN.Arg<Key>() IN OUT);
FRAMEWORK_HANDLER(attend_few, AttendFew, IN IN IN IN IN IN OUT);
FRAMEWORK_HANDLER(attend_gradient, AttendGradient, IN IN IN IN IN IN.Arg<Key>() IN IN OUT OUT OUT);

}  // namespace framework
