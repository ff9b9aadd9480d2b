// Reading and writing the rows of a table by their numbers. A negative number counts from the end.
//
// The rows of a large table are each a miss of the cache, so they are asked for well before they are needed.
#include "runtime.h"

namespace framework {
namespace {

using Numbers = ffi::Buffer<ffi::S32>;
constexpr int64_t kRowsAhead = 12, kMissWork = 2000;

class NumberedRows {
 public:
  NumberedRows(const Input& table, const Numbers& numbers)
      : length(Length(table)),
        width(table.element_count() / length),
        count(numbers.element_count()),
        table_(table.typed_data()),
        numbers_(numbers.typed_data()) {}

  // A number out of range is held within it here, and fails the program's own check.
  int64_t Number(int64_t i) const {
    return std::clamp<int64_t>(numbers_[i] + (numbers_[i] < 0) * length, 0, length - 1);
  }
  float* Row(int64_t i) const { return table_ + Number(i) * width; }
  int64_t Work() const { return count * (kMissWork + 8 * width); }

  void FetchAhead(int64_t i) const {
    for (int64_t j = 0; j < std::min<int64_t>(width, 128); j += 16) Prefetch(Row(i) + j);
  }

  const int64_t length, width, count;

 private:
  float* table_;
  const int32_t* numbers_;
};

void TakeRows(Pool pool, Input table, Numbers numbers, Output result) {
  const NumberedRows rows(table, numbers);
  EXPECT(Entries(*result) == rows.count * rows.width);
  ParallelRows(pool, rows.count, rows.Work(), [&](Range some) {
    for (int64_t i = some.first; i < some.end(); ++i) {
      rows.FetchAhead(std::min(i + kRowsAhead, some.end() - 1));
      Copy(rows.Row(i), rows.width, result->typed_data() + i * rows.width);
    }
  });
}

// The result shares its memory with the first input. Each thread has its own part of it, and keeps the rows' order.
void PutRows(Pool pool, Input before, Numbers numbers, Input values, Output table, int64_t adds) {
  const NumberedRows rows(*table, numbers);
  EXPECT(before.typed_data() == table->typed_data() && Entries(values) == rows.count * rows.width);
  const int64_t parts = Parts(pool, std::max<int64_t>(pool.num_threads(), 1), rows.Work());
  Parallel(pool, parts, [&](int64_t part) {
    const Range own = Range{0, rows.length}.Part(part, parts);
    thread_local Scratch<int64_t> scratch;
    int64_t *chosen = scratch(rows.count + 1), count = 0;
    for (int64_t i = 0; i < rows.count; ++i) {
      chosen[count] = i;
      count += static_cast<uint64_t>(rows.Number(i) - own.first) < static_cast<uint64_t>(own.count);
    }
    for (int64_t i = 0; i < count; ++i) {
      rows.FetchAhead(chosen[std::min(i + kRowsAhead, count - 1)]);
      (adds ? AddTo : Copy)(values.typed_data() + chosen[i] * rows.width, rows.width, rows.Row(chosen[i]));
    }
  });
}

}  // namespace

FRAMEWORK_HANDLER(take_rows, TakeRows, IN.Arg<Numbers>() OUT);
FRAMEWORK_HANDLER(put_rows, PutRows, IN.Arg<Numbers>() IN OUT NUMBER(adds));

}  // namespace framework
