// What the handlers share: XLA's interface, and scratch memory.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "threads.h"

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

// XLA maps new memory for each call of a program. In pages of 4 kB, touching it can take a quarter of a long step.
inline void AskForHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t first = reinterpret_cast<uintptr_t>(data), start = first / kPage * kPage;
  if (bytes >= kPage / 4) madvise(reinterpret_cast<void*>(start), RoundUp(first + bytes, kPage) - start, MADV_HUGEPAGE);
#endif
}

template <typename Argument>
void AskForHugePages(Argument& argument) {
  if constexpr (std::is_same_v<Argument, Output>) AskForHugePages(argument->typed_data(), argument->size_bytes());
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
      return ffi::Error::Internal(std::string("A native kernel failed (FRAMEWORK_KERNELS=0 turns them off): ") +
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
