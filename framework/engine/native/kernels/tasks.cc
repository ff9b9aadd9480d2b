// Several operations in one call and one pass over memory: a product with its bias and activation, a cost with its
// gradient, or the gradients of weights with the optimizer's rule.
//
// A task takes a piece of a few rows through all of its stages, and then the next piece. tasks.py describes them.
#include <numeric>

#include "stages.h"

namespace framework::tasks {
namespace {

constexpr int64_t kPiece = 2048;        // entries, of which several arrays fit the first-level cache
constexpr int64_t kTileRows = 6;        // at whose multiples a product is best cut
constexpr int64_t kStreamed = 1 << 14;  // the entries of an array that is not likely to be in the cache

// Whole tiles, and whole blocks of the machine if that leaves a piece small.
int64_t PieceRows(int64_t columns, bool has_product) {
  const int64_t tiles = has_product ? 2 * kTileRows : 1;
  const int64_t blocks = std::lcm(tiles, machine::kBlock / std::gcd<int64_t>(columns, machine::kBlock));
  return RoundUp(std::max<int64_t>(kPiece / columns, 1), blocks * columns <= 4 * kPiece ? blocks : tiles);
}

// Where a slot's first piece is. `block` is the slot's own, if it needs one.
machine::Place PlaceOf(const Task& task, Slot slot, Reader& reader, Block& block) {
  switch (slot) {
    case Slot::number: return {const_cast<float*>(task.numbers[reader.Index(task.numbers.size())].values), 0, false};
    case Slot::block: return {block.values, 0, false};
    case Slot::piece: return {task.arena.Take<float>(task.piece_rows * task.columns + kLanes), -1, false};
    default:
      const Array& array = slot == Slot::argument ? task.Argument(reader) : task.Result(reader);
      EXPECT(array.entries == task.rows * task.columns);
      return {array.Values() + task.share.first * task.columns, -1, array.entries >= kStreamed};
  }
}

// One thread's share of a task, of which only the call's arrays and numbers have been filled in.
__attribute__((noinline)) void RunTask(Task task, Reader reader, int64_t part, int64_t parts) {
  const int64_t rows = task.rows = reader.Index(INT32_MAX), columns = task.columns = reader.Index(INT32_MAX);
  const bool has_product = reader.Number();
  EXPECT(rows > 0 && columns > 0);
  // Threads do not write to the same line of the cache.
  const Range share = task.share = Range{0, rows}.Part(part, parts, has_product ? kTileRows : columns < 16 ? 16 : 1);
  if (share.count <= 0) return;
  const bool is_one_piece = share.count * columns <= 2 * kPiece;
  task.piece_rows = is_one_piece ? share.count : std::min(PieceRows(columns, has_product), share.count);

  task.arena.Reset();
  const int64_t slot_count = task.slot_count = reader.Index(INT32_MAX);
  Slot* slots = task.slots = task.arena.Take<Slot>(slot_count);
  machine::Place* places = task.places = task.arena.Take<machine::Place>(slot_count);
  Block* blocks = task.arena.Take<Block>(slot_count);
  for (int64_t i = 0; i < slot_count; ++i) {
    slots[i] = static_cast<Slot>(reader.Index(static_cast<int64_t>(Slot::kCount)));
    places[i] = PlaceOf(task, slots[i], reader, blocks[i]);
  }
  const int64_t stage_count = reader.Index(INT32_MAX);
  Stage** stages = task.arena.Take<Stage*>(stage_count);
  for (int64_t i = 0; i < stage_count; ++i) stages[i] = ReadStage(task, reader);
  EXPECT(reader.AtEnd());

  for (Range piece{share.first, task.piece_rows};;) {
    for (int64_t i = 0; i < stage_count; ++i) stages[i]->Run(task, piece);
    if (piece.end() == share.end()) return;
    for (int64_t i = 0; i < slot_count; ++i)
      if (slots[i] == Slot::argument || slots[i] == Slot::result) places[i].data += piece.count * columns;
    piece = {piece.end(), std::min(piece.count, share.end() - piece.end())};
  }
}

// Makes a block of each of the call's numbers. Each is given as 1 and an argument's position, or as 0 and its bits.
void FillNumbers(Arrays arguments, Ints numbers, Block* block) {
  for (Reader reader(numbers); !reader.AtEnd(); ++block) {
    float value;
    if (reader.Number()) {
      const Array& array = arguments[reader.Index(arguments.size())];
      EXPECT(array.entries == 1);
      value = *array.Values();
    } else {
      const int32_t bits = reader.Number();
      std::memcpy(&value, &bits, sizeof value);
    }
    UNROLLED for (int i = 0; i < machine::kBlock; i += kLanes) Store(block->values + i, Splat(value));
  }
}

Array Described(const ffi::AnyBuffer& buffer) {
  return {buffer.untyped_data(), Entries(buffer), buffer.element_type()};
}

// No task reads what another writes.
void RunTasks(Pool pool, ffi::RemainingArgs given, ffi::RemainingRets wanted, Ints description) {
  Reader reader(description);
  const int64_t work = reader.Index(INT64_MAX), most_parts = reader.Index(INT64_MAX);
  const Ints summed = reader.List();  // the results that are sums over rows
  const Ints numbers = reader.List();
  EXPECT(most_parts > 0);
  thread_local Scratch<Array> scratch;
  Array *arguments = scratch(given.size() + wanted.size()), *results = arguments + given.size();
  for (size_t i = 0; i < given.size(); ++i) arguments[i] = Described(given.get<ffi::AnyBuffer>(i).value());
  for (size_t i = 0; i < wanted.size(); ++i) results[i] = Described(*wanted.get<ffi::AnyBuffer>(i).value());
  const int64_t parts = Parts(pool, most_parts, work);
  std::vector<PartialSums> sums;  // of which a single part needs none
  for (Reader each(summed); !each.AtEnd();) {
    Output result = wanted.get<Input>(each.Index(wanted.size())).value();
    if (parts > 1) sums.emplace_back(result, parts);
  }
  Parallel(pool, parts, [&](int64_t part) {
    thread_local Arena for_the_call, for_a_task;
    for_the_call.Reset();
    Array* own = for_the_call.Take<Array>(wanted.size());
    std::copy_n(results, wanted.size(), own);
    for (size_t i = 0; i < summed.size(); ++i) {
      if (part) own[summed[i]].data = sums[i][part];
      std::fill_n(own[summed[i]].Values(), own[summed[i]].entries, 0.0f);
    }
    const size_t count = numbers.size() / 2;
    Block* blocks = for_the_call.Take<Block>(count);
    const Task call{{arguments, given.size()}, {own, wanted.size()}, {blocks, count}, for_a_task};
    FillNumbers(call.arguments, numbers, blocks);
    for (Reader each = reader; !each.AtEnd();) RunTask(call, Reader(each.List()), part, parts);
  });
  for (const PartialSums& sum : sums) sum.Add(pool);
}

}  // namespace

FRAMEWORK_HANDLER(tasks, RunTasks, .RemainingArgs().RemainingRets() NUMBERS(description));

// The names of the instructions, of the kinds of slot and of the stages: a line of each, in the order of their numbers.
extern "C" __attribute__((visibility("default"))) const char* task_vocabulary() {
  return FRAMEWORK_INSTRUCTIONS(FRAMEWORK_NAME) "\n" FRAMEWORK_SLOTS(FRAMEWORK_NAME) "\n" FRAMEWORK_STAGES(
      FRAMEWORK_NAME);
}

}  // namespace framework::tasks
