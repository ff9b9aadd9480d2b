// Whether a run of steps has left every entry finite that was so before it.
#include "runtime.h"

namespace framework {
namespace {

bool StayedFinite(const float* before, const float* after, int64_t size) {
  Floats zero{};
  EachVector(size, [&](int64_t i, int64_t count) INLINED { zero += Load(after + i, count) * 0.0f; });
  if (Sum(zero) == 0) return true;  // which spares reading the old values
  for (int64_t i = 0; i < size; ++i)
    if (std::isfinite(before[i]) && !std::isfinite(after[i])) return false;
  return true;
}

// The arguments are each array before, and then after. The result is 1 or 0.
void AllStayedFinite(Pool pool, ffi::RemainingArgs arrays, Output result) {
  EXPECT(arrays.size() % 2 == 0 && Entries(*result) == 1);
  int64_t entries = 0;
  for (size_t i = 0; i < arrays.size(); ++i) entries += arrays.get<Input>(i).value().element_count();
  const int64_t parts = Parts(pool, entries, 4 * entries);
  std::atomic<bool> stayed = true;
  Parallel(pool, parts, [&](int64_t part) {
    for (size_t i = 0; i < arrays.size(); i += 2) {
      const Input before = arrays.get<Input>(i).value(), after = arrays.get<Input>(i + 1).value();
      EXPECT(AreAlike(before, after));
      const Range some = Range{0, static_cast<int64_t>(after.element_count())}.Part(part, parts);
      if (!StayedFinite(before.typed_data() + some.first, after.typed_data() + some.first, some.count)) stayed = false;
    }
  });
  *result->typed_data() = stayed;
}

}  // namespace

FRAMEWORK_HANDLER(stayed_finite, AllStayedFinite, .RemainingArgs() OUT);

}  // namespace framework
