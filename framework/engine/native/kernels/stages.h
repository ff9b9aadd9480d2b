// The stages of a task, each of which acts on a piece of a few rows while those are in the cache.
#pragma once

#include "machine.h"
#include "multiply.h"
#include "noise.h"

// Where a value is: in an argument or a result, in one of the call's numbers, or in scratch memory for one block of
// the machine or for a whole piece.
#define FRAMEWORK_SLOTS(X) X(argument) X(result) X(number) X(block) X(piece)

#define FRAMEWORK_STAGES(X)    \
  X(program, Program)          \
  X(product, PieceOfProduct)   \
  X(spread, Spread)            \
  X(noise, Draw)               \
  X(added_rows, AddedRows)     \
  X(row_sum, RowSum)           \
  X(row_maximum, RowMaximum)   \
  X(first_column, FirstColumn) \
  X(column_sums, SumColumns)

namespace framework::tasks {

enum class Slot { FRAMEWORK_SLOTS(FRAMEWORK_ENUMERATOR) kCount };

struct Array {
  void* data;
  int64_t entries;
  ffi::DataType type;

  template <typename T>
  T* As(ffi::DataType expected) const {
    EXPECT(type == expected);
    return static_cast<T*>(data);
  }

  float* Values() const { return As<float>(ffi::F32); }
};

struct alignas(64) Block {
  float values[machine::kBlock];
};

using Arrays = ffi::Span<const Array>;

// What one thread knows of a task, whose values are all of (rows, columns).
struct Task {
  Arrays arguments, results;
  ffi::Span<const Block> numbers;
  Arena& arena;
  int64_t rows, columns;
  Range share;         // the rows that are this thread's
  int64_t piece_rows;  // the most in a piece
  int64_t slot_count;
  Slot* slots;
  machine::Place* places;  // for each slot, where the present piece is

  const Array& Argument(Reader& reader) const { return arguments[reader.Index(arguments.size())]; }
  const Array& Result(Reader& reader) const { return results[reader.Index(results.size())]; }

  // The place of a value that has all the entries of a piece.
  const machine::Place& Whole(Reader& reader) const {
    const machine::Place& place = places[reader.Index(slot_count)];
    EXPECT(place.mask);
    return place;
  }

  // A piece of scratch memory. It has a vector to spare, so a stage that goes row by row may write past a row's end.
  float* Piece(Reader& reader) const {
    const int64_t slot = reader.Index(slot_count);
    EXPECT(slots[slot] == Slot::piece);
    return places[slot].data;
  }

  // For each row of the task, the offset of `width` entries in an array.
  Grid RowsOf(const Array& array, int64_t width, Reader& reader) const {
    const Grid grid(reader);
    EXPECT(grid.size() == rows && Reach({&grid}).IsWithin(array.entries - (width - 1)));
    return grid;
  }

  const Offset* Table(const Grid& grid) const { return grid.Table({0, grid.size()}, arena.Take<Offset>(grid.size())); }
};

// Each is made from a `Task` and the numbers that tasks.py has written for it, which it reads in its members' order.
struct Stage {
  virtual void Run(const Task& task, Range rows) = 0;
};

struct Program : Stage {
  int64_t count;
  machine::Instruction* instructions;

  // Slots are numbered from 1 here, and 0 stands for none.
  Program(const Task& task, Reader& reader)
      : count(reader.Index(INT32_MAX)), instructions(task.arena.Take<machine::Instruction>(count)) {
    const uint64_t most = task.slot_count;
    EXPECT(most > 0);
    for (int64_t i = 0; i < count; ++i) {
      const Ints numbers = reader.Numbers(5);
      const uint64_t code = numbers[0], from = numbers[1], a = numbers[2], b = numbers[3], to = numbers[4];
      EXPECT(code < static_cast<uint64_t>(machine::Code::kCount) && std::max({from, a, b, to}) <= most);
      EXPECT(!to || (task.slots[to - 1] != Slot::argument && task.slots[to - 1] != Slot::number));
      const auto place = [&](uint64_t slot, const machine::Place* none) {
        return slot ? task.places + slot - 1 : none;
      };
      instructions[i] = {static_cast<machine::Code>(code), place(from, nullptr), place(a, task.places),
                         place(b, task.places), place(to, nullptr)};
    }
  }

  void Run(const Task& task, Range rows) override {
    machine::Run(instructions, instructions + count, task.places, task.slot_count, rows.count * task.columns);
  }
};

// For each group of rows, a (rows, depth) b (depth, columns). The group's b is packed when its first piece comes.
struct PieceOfProduct : Stage {
  const machine::Place& target;
  const Array &a, &b;
  Grid a_groups, b_groups, a_rows, a_depth, b_depth, b_columns;
  int64_t m = a_rows.size(), depth = a_depth.size();
  const Offset *a_columns, *right_rows, *right_columns;
  Offset *left_rows, *target_rows;
  float* panels = nullptr;  // unless b is read in place
  Packed packed;
  int64_t group = 0, packed_group = -1;

  PieceOfProduct(const Task& task, Reader& r)
      : target(task.Whole(r)),
        a(task.Argument(r)),
        b(task.Argument(r)),
        a_groups(r),
        b_groups(r),
        a_rows(r),
        a_depth(r),
        b_depth(r),
        b_columns(r) {
    EXPECT(a_groups.size() == b_groups.size() && a_groups.size() * m == task.rows);
    EXPECT(b_depth.size() == depth && b_columns.size() == task.columns);
    EXPECT(Reach({&a_groups, &a_rows, &a_depth}).IsWithin(a.entries));
    EXPECT(Reach({&b_groups, &b_depth, &b_columns}).IsWithin(b.entries));
    a_columns = task.Table(a_depth);
    left_rows = task.arena.Take<Offset>(2 * task.piece_rows);
    target_rows = left_rows + task.piece_rows;
    for (Offset i = 0, rows = task.piece_rows, columns = task.columns; i < rows; ++i) target_rows[i] = i * columns;
    if (b_columns.IsRun(1) && b_depth.IsRun(task.columns) && CanReadInPlace(depth, task.columns)) return;
    right_rows = task.Table(b_depth);
    right_columns = task.Table(b_columns);
    panels = task.arena.Take<float>(Packed::Size(depth, task.columns));
  }

  void Run(const Task& task, Range rows) override {
    for (int64_t row = rows.first; row < rows.end();) {
      while (row >= (group + 1) * m) ++group;
      const Range some{row - group * m, std::min((group + 1) * m, rows.end()) - row};
      const Matrix left{a.Values() + a_groups[group], a_rows.Table(some, left_rows), a_columns};
      const float* right = b.Values() + b_groups[group];
      const Target result{target.data, target_rows + (row - rows.first)};
      if (panels && std::exchange(packed_group, group) != group)
        packed = Packed({right, right_rows, right_columns}, depth, task.columns, panels);
      if (panels)
        packed.Multiply(left, result, some.count);
      else
        MultiplyInPlace(left, right + b_depth[0] + b_columns[0], result, some.count, task.columns, depth);
      row += some.count;
    }
  }
};

// An array that is broadcast. Each row is a run of its entries, or else one of them repeated.
struct Spread : Stage {
  float* target;
  const Array& array;
  bool is_run;
  Grid grid;
  Offset* table;

  Spread(const Task& task, Reader& r)
      : target(task.Piece(r)),
        array(task.Argument(r)),
        is_run(r.Number()),
        grid(task.RowsOf(array, is_run ? task.columns : 1, r)),
        table(task.arena.Take<Offset>(task.piece_rows)) {}

  void Run(const Task& task, Range rows) override {
    if (grid.IsRun(0) && rows.first > task.share.first) return;  // every piece is like the first
    const Offset* offsets = grid.Table(rows, table);
    const float* values = array.Values();
    const int64_t columns = task.columns;
    float* to = target;
    for (int64_t row = 0; row < rows.count; ++row, to += columns) {
      const float* from = values + offsets[row];
      if (is_run)
        EachVector(columns, [=](int64_t i, int64_t count) INLINED { Store(to + i, Load(from + i, count)); });
      else
        for (int64_t i = 0; i < columns; i += kLanes) Store(to + i, Splat(*from));
    }
  }
};

struct Draw : Stage {
  float* target;
  Noise noise;

  Draw(const Task& task, Reader& r) : target(task.Piece(r)), noise(Key(task.Argument(r))) {}

  static const uint64_t* Key(const Array& key) {
    EXPECT(key.entries == 2);
    return key.As<uint64_t>(ffi::U64);
  }

  void Run(const Task& task, Range rows) override {
    noise.Fill(rows.first * task.columns, rows.count * task.columns, target);
  }
};

// A table that is zero but for some rows, which are added up where they repeat.
struct AddedRows : Stage {
  float* target;
  const int32_t* numbers;
  const float* values;
  int64_t *first, *next;  // for each piece, a list of the rows in it

  AddedRows(const Task& task, Reader& r) : target(task.Piece(r)) {
    const Array &all_numbers = task.Argument(r), &all_values = task.Argument(r);
    EXPECT(all_values.entries == all_numbers.entries * task.columns);
    numbers = all_numbers.As<int32_t>(ffi::S32);
    values = all_values.Values();
    const int64_t pieces = task.share.count / task.piece_rows + 1;
    first = task.arena.Take<int64_t>(pieces);
    next = task.arena.Take<int64_t>(all_numbers.entries);
    std::fill_n(first, pieces, -1);
    for (int64_t i = all_numbers.entries; i--;)  // a number out of range fails the step's own check
      if (const int64_t row = numbers[i] - task.share.first; row >= 0 && row < task.share.count)
        next[i] = std::exchange(first[row / task.piece_rows], i);
  }

  void Run(const Task& task, Range rows) override {
    const int64_t columns = task.columns;
    std::fill_n(target, rows.count * columns, 0.0f);
    for (int64_t i = first[(rows.first - task.share.first) / task.piece_rows]; i >= 0; i = next[i])
      AddTo(values + i * columns, columns, target + (numbers[i] - rows.first) * columns);
  }
};

// Every entry of a row gets the sum, or the maximum, of the source's row.
template <bool kIsSum>
struct AlongRows : Stage {
  float* target;
  const machine::Place& source;

  AlongRows(const Task& task, Reader& r) : target(task.Piece(r)), source(task.Whole(r)) {}

  INLINE static Floats Combined(Floats a, Floats b) { return kIsSum ? a + b : Maximum(a, b); }

  void Run(const Task& task, Range rows) override {
    const Floats neutral = Splat(kIsSum ? 0 : -INFINITY);
    const int64_t columns = task.columns;
    const float* from = source.data;
    float* to = target;
    for (int64_t row = 0; row < rows.count; ++row, from += columns, to += columns) {
      Floats total = neutral;
      EachVector(columns, [&](int64_t i, int64_t count) INLINED {
        total = Combined(total, FirstLanes(count) ? Load(from + i, count) : neutral);
      });
      total = AcrossLanes(total, [](Floats a, Floats b) INLINED { return Combined(a, b); });
      for (int64_t i = 0; i < columns; i += kLanes) Store(to + i, total);
    }
  }
};

using RowSum = AlongRows<true>;
using RowMaximum = AlongRows<false>;

struct FirstColumn : Stage {
  const Array& result;
  const machine::Place& source;

  FirstColumn(const Task& task, Reader& r) : result(task.Result(r)), source(task.Whole(r)) {
    EXPECT(result.entries == task.rows);
  }

  void Run(const Task& task, Range rows) override {
    float* to = result.Values() + rows.first;
    for (int64_t row = 0; row < rows.count; ++row) to[row] = source.data[row * task.columns];
  }
};

// Adds each row to the one of the result that a grid names.
struct SumColumns : Stage {
  const Array& result;
  const machine::Place& source;
  Grid grid;
  Offset* table;

  SumColumns(const Task& task, Reader& r)
      : result(task.Result(r)),
        source(task.Whole(r)),
        grid(task.RowsOf(result, task.columns, r)),
        table(task.arena.Take<Offset>(task.piece_rows)) {}

  void Run(const Task& task, Range rows) override {
    const Offset* offsets = grid.Table(rows, table);
    const int64_t columns = task.columns;
    for (int64_t first = 0, end = 0; first < rows.count; first = end) {
      while (end < rows.count && offsets[end] == offsets[first]) ++end;
      float* to = result.Values() + offsets[first];
      EachVector(columns, [&](int64_t i, int64_t count) INLINED {
        // In two chains, since each addition waits for the one before.
        const float* from = source.data + i;
        Floats even{}, odd{};
        int64_t row = first;
        for (; row + 1 < end; row += 2) {
          even += Load(from + row * columns, count);
          odd += Load(from + (row + 1) * columns, count);
        }
        if (row < end) even += Load(from + row * columns, count);
        Accumulate(to + i, even + odd, count);
      });
    }
  }
};

inline Stage* ReadStage(const Task& task, Reader& reader) {
  enum class Kind { FRAMEWORK_STAGES(FRAMEWORK_ENUMERATOR) kCount };
  switch (static_cast<Kind>(reader.Index(static_cast<int64_t>(Kind::kCount)))) {
#define FRAMEWORK_CASE(name, Type) \
  case Kind::name: return task.arena.Make<Type>(task, reader);
    FRAMEWORK_STAGES(FRAMEWORK_CASE)
#undef FRAMEWORK_CASE
    default: __builtin_unreachable();
  }
}

}  // namespace framework::tasks
