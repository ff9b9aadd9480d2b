// What the handlers share: XLA's interface, its threads, and scratch memory.
//
// How a handler divides its work depends only on the shapes and the number of threads, never on timing, so results
// repeat bit for bit.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

// Exports the handler `name`, which calls `function` with XLA's threads and then the arguments that `binding` lists.
#define FRAMEWORK_HANDLER(name, function, binding)                                           \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, Guarded<function>::Call,                               \
                                xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>() binding)
#define IN .Arg<Input>()
#define OUT .Ret<Input>()
#define NUMBER(name) .Attr<int64_t>(#name)
#define NUMBERS(name) .Attr<Ints>(#name)

namespace framework {

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;
using Ints = ffi::Span<const int64_t>;
using Pool = ffi::ThreadPool;

// XLA maps new memory for each call of a program. In pages of 4 kB, touching it can take a quarter of a long step.
template <typename Argument>
void AskForHugePages(Argument& argument) {
#if defined(MADV_HUGEPAGE)
  if constexpr (std::is_same_v<Argument, Output>) {
    constexpr uintptr_t kPage = 2 << 20;
    const uintptr_t first = reinterpret_cast<uintptr_t>(argument->typed_data()), start = first / kPage * kPage;
    if (argument->size_bytes() >= kPage / 4)
      madvise(reinterpret_cast<void*>(start), RoundUp(first + argument->size_bytes(), kPage) - start, MADV_HUGEPAGE);
  }
#endif
}

// Turns a handler's exception, such as a failure to allocate, into an error that Python raises.
template <auto function>
struct Guarded;

template <typename... Arguments, void (*function)(Arguments...)>
struct Guarded<function> {
  static ffi::Error Call(Arguments... arguments) {
    try {
      (AskForHugePages(arguments), ...);
      function(std::move(arguments)...);
      return ffi::Error::Success();
    } catch (const std::exception& error) {
      return ffi::Error::Internal(std::string("A native kernel failed (FRAMEWORK_ONEDNN=0 turns them off): ") +
                                  error.what());
    }
  }
};

// Takes numbers off the front of a handler's attribute.
class Reader {
 public:
  explicit Reader(Ints numbers) : next_(numbers.begin()), end_(numbers.end()) {}

  bool AtEnd() const { return next_ == end_; }
  int64_t Number() { return *next_++; }
  Ints Numbers(int64_t count) { return Ints(std::exchange(next_, next_ + count), count); }

 private:
  const int64_t *next_, *end_;
};

// While it lives, this thread flushes denormals, as XLA does, whichever thread it is.
class FlushDenormals {
#if defined(__AVX__)
 public:
  FlushDenormals() { _mm_setcsr(flags_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(flags_); }

 private:
  unsigned flags_ = _mm_getcsr();
#endif
};

// A run of consecutive numbers.
struct Range {
  int64_t first, count;

  int64_t end() const { return first + count; }

  // One of `parts` nearly equal parts, which begin at multiples of `unit`.
  Range Part(int64_t part, int64_t parts, int64_t unit = 1) const {
    const int64_t units = (count + unit - 1) / unit;
    const int64_t from = units * part / parts * unit, to = std::min(units * (part + 1) / parts * unit, count);
    return {first + from, to - from};
  }

  // Calls f with nearly equal parts of at most about `most`.
  template <typename F>
  void EachPart(int64_t most, int64_t unit, F f) const {
    for (int64_t part = 0, parts = (count + most - 1) / most; part < parts; ++part) f(Part(part, parts, unit));
  }
};

// How many parts to cut `rows` into. `work` is in multiply-adds, or what takes as long as they do.
inline int64_t Parts(const Pool& pool, int64_t rows, int64_t work) {
  constexpr int64_t kWorthAThread = 750'000, kWorthAnotherPart = 8'000'000;
  const int64_t threads = std::clamp<int64_t>(work / kWorthAThread, 1, std::max<int64_t>(pool.num_threads(), 1));
  // XLA may be keeping some threads busy. Several parts to a thread let those that come late still take a share.
  return std::min(threads * std::clamp<int64_t>(work / threads / kWorthAnotherPart, 1, 4), rows);
}

// Calls task(part) for each part, and returns when all have. The caller works too and takes any part that no other
// thread has begun, so a busy pool cannot deadlock it.
inline void Parallel(Pool& pool, int64_t parts, const std::function<void(int64_t)>& task) {
  if (parts == 1) {
    [[maybe_unused]] FlushDenormals flush;
    return task(0);
  }
  struct Progress {
    std::atomic<int64_t> begun{0}, ended{0};
    std::mutex mutex;
    std::condition_variable finished;
    std::exception_ptr error;
  };
  auto progress = std::make_shared<Progress>();
  auto work = [progress, parts, task = &task] {
    [[maybe_unused]] FlushDenormals flush;
    for (int64_t part; (part = progress->begun++) < parts;) {
      std::exception_ptr error;
      try {
        (*task)(part);
      } catch (...) {
        error = std::current_exception();
      }
      std::lock_guard lock(progress->mutex);
      if (error) progress->error = error;
      if (++progress->ended == parts) progress->finished.notify_one();
    }
  };
  for (int64_t i = 1; i < std::min(parts, pool.num_threads()); ++i) pool.Schedule(decltype(work)(work));
  work();
  // The others end at about the same time, and falling asleep would cost more than waiting for them.
  for (int i = 0; i < 500'000 && progress->ended < parts; ++i) continue;
  std::unique_lock lock(progress->mutex);
  progress->finished.wait(lock, [&] { return progress->ended == parts; });
  if (progress->error) std::rethrow_exception(progress->error);
}

// Calls task(some rows) until all `rows` are done.
inline void ParallelRows(Pool& pool, int64_t rows, int64_t work, const std::function<void(Range)>& task) {
  const int64_t parts = Parts(pool, rows, work);
  Parallel(pool, parts, [&](int64_t part) { task(Range{0, rows}.Part(part, parts)); });
}

// Memory that is kept from call to call, aligned for vectors. Declare it `thread_local`.
template <typename T>
class Scratch {
 public:
  // At least `count` entries. What an earlier call gave may be freed.
  T* operator()(int64_t count) {
    if (memory_.size() < count * sizeof(T) + 64) memory_ = std::vector<char>(count * sizeof(T) + 64);
    return reinterpret_cast<T*>(memory_.data() + (-reinterpret_cast<uintptr_t>(memory_.data()) & 63));
  }

 private:
  std::vector<char> memory_;
};

// A sum that each part makes for its own rows. The parts are added in a fixed order.
class PartialSums {
 public:
  PartialSums(Output& result, int64_t parts)
      : result_(result->typed_data()),
        size_(result->element_count()),
        parts_(parts),
        others_(parts > 1 ? new float[size_ * (parts - 1)] : nullptr) {}

  float* operator[](int64_t part) const { return part ? &others_[size_ * (part - 1)] : result_; }

  void Add(Pool& pool) const {
    if (parts_ == 1) return;
    ParallelRows(pool, size_, 8 * size_ * (parts_ - 1), [&](Range some) {
      for (int64_t part = 1; part < parts_; ++part) AddTo((*this)[part] + some.first, some.count, result_ + some.first);
    });
  }

 private:
  float* result_;
  int64_t size_, parts_;
  std::unique_ptr<float[]> others_;
};

}  // namespace framework
