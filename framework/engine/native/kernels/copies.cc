// Copying arrays of any type, whole or some of their rows.
#include "runtime.h"

namespace framework {
namespace {

constexpr int64_t kWorkOfAByte = 2, kWorkOfAMissedByte = 16, kWorkOfARow = 500, kBytesInFlight = 2048;

const char* BytesOf(const ffi::AnyBuffer& array) { return static_cast<const char*>(array.untyped_data()); }
char* BytesOf(ffi::Result<ffi::AnyBuffer> array) { return static_cast<char*>(array->untyped_data()); }

void CopyAll(Pool pool, ffi::RemainingArgs arrays, ffi::RemainingRets copies) {
  EXPECT(arrays.size() == copies.size());
  int64_t bytes = 0;
  for (size_t i = 0; i < copies.size(); ++i) {
    auto copy = copies.get<ffi::AnyBuffer>(i).value();
    EXPECT(copy->size_bytes() == arrays.get<ffi::AnyBuffer>(i).value().size_bytes());
    AskForHugePages(copy->untyped_data(), copy->size_bytes());
    bytes += copy->size_bytes();
  }
  const int64_t parts = Parts(pool, bytes, kWorkOfAByte * bytes);
  Parallel(pool, parts, [&](int64_t part) {
    for (size_t i = 0; i < arrays.size(); ++i) {
      const ffi::AnyBuffer array = arrays.get<ffi::AnyBuffer>(i).value();
      const Range some = Range{0, static_cast<int64_t>(array.size_bytes())}.Part(part, parts, 64);
      std::copy_n(BytesOf(array) + some.first, some.count, BytesOf(copies.get<ffi::AnyBuffer>(i).value()) + some.first);
    }
  });
}

// A number out of range is held within it.
void CopyRows(Pool pool, ffi::AnyBuffer data, ffi::Buffer<ffi::S32> numbers, ffi::Result<ffi::AnyBuffer> batch) {
  const int64_t length = Length(data), width = data.size_bytes() / length, count = numbers.element_count();
  EXPECT(static_cast<int64_t>(batch->size_bytes()) == count * width);
  const auto row = [&](int64_t i) {
    return BytesOf(data) + width * std::clamp<int64_t>(numbers.typed_data()[i], 0, length - 1);
  };
  ParallelRows(pool, count, count * (kWorkOfARow + kWorkOfAMissedByte * width), [&](Range some) {
    // Shuffled rows are each a miss of the cache, so many are asked for at once.
    const int64_t asked = std::min(width, kBytesInFlight), ahead = kBytesInFlight / RoundUp(asked, 64);
    for (int64_t i = some.first - ahead; i < some.end(); ++i) {
      if (i + ahead < some.end())
        for (int64_t byte = 0; byte < asked; byte += 64) __builtin_prefetch(row(i + ahead) + byte);
      if (i >= some.first) std::copy_n(row(i), width, BytesOf(batch) + i * width);
    }
  });
}

}  // namespace

FRAMEWORK_HANDLER(copy_all, CopyAll, .RemainingArgs().RemainingRets());
FRAMEWORK_HANDLER(copy_rows, CopyRows, .Arg<ffi::AnyBuffer>().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::AnyBuffer>());

}  // namespace framework
