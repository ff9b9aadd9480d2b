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

// What a handler assumes of its arguments. If it does not hold, Python gets an error and no memory is touched.
#define EXPECT(...) (__builtin_expect(!!(__VA_ARGS__), 1) ? void() : framework::Unexpected(__func__, #__VA_ARGS__))

namespace framework {

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;
using Ints = ffi::Span<const int64_t>;

[[noreturn]] __attribute__((noinline, cold)) inline void Unexpected(const char* function, const char* condition) {
  throw std::invalid_argument(std::string(function) + " expects " + condition);
}

template <typename Array>
int64_t Entries(const Array& array) {
  return array.element_count();
}

// Whether an array has this many axes, and is not empty.
template <typename Array>
bool HasRank(const Array& array, size_t rank) {
  return array.dimensions().size() == rank && Entries(array) > 0;
}

template <typename Array>
bool HasShape(const Array& array, std::initializer_list<int64_t> shape) {
  return std::equal(shape.begin(), shape.end(), array.dimensions().begin(), array.dimensions().end());
}

inline bool AreAlike(const Input& a, const Input& b) {
  return std::equal(a.dimensions().begin(), a.dimensions().end(), b.dimensions().begin(), b.dimensions().end());
}

// The size of the last axis, of an array that has one and is not empty.
inline int64_t Width(const Input& array) {
  EXPECT(array.dimensions().size() > 0 && Entries(array) > 0);
  return array.dimensions().back();
}

// The same for the first axis.
template <typename Array>
int64_t Length(const Array& array) {
  EXPECT(array.dimensions().size() > 0 && Entries(array) > 0);
  return array.dimensions()[0];
}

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
  int64_t Number() { return Numbers(1)[0]; }

  Ints Numbers(int64_t count) {
    EXPECT(0 <= count && count <= end_ - next_);
    return Ints(std::exchange(next_, next_ + count), count);
  }

  // A count, and then that many numbers.
  Ints List() { return Numbers(Number()); }

  // A number from 0 to below `limit`.
  int64_t Index(int64_t limit) {
    const int64_t index = Number();
    EXPECT(0 <= index && index < limit);
    return index;
  }

 private:
  const int64_t *next_, *end_;
};

// Memory that is kept from call to call, aligned for vectors. Declare it `thread_local`.
template <typename T>
class Scratch {
 public:
  // At least `count` entries. What an earlier call gave may be freed.
  T* operator()(int64_t count) {
    if (__builtin_expect(count > count_, 0)) Grow(count);
    return entries_;
  }

 private:
  __attribute__((noinline)) void Grow(int64_t count) {
    memory_ = std::vector<char>(count * sizeof(T) + 64);
    entries_ = reinterpret_cast<T*>(memory_.data() + (-reinterpret_cast<uintptr_t>(memory_.data()) & 63));
    count_ = count;
  }

  std::vector<char> memory_;
  T* entries_ = nullptr;
  int64_t count_ = -1;
};

// Scratch memory in any number of parts. After `Reset`, each request gets the memory that the same one had before.
class Arena {
 public:
  void Reset() { next_ = parts_.begin(); }

  template <typename T>
  T* Take(int64_t count) {
    if (next_ == parts_.end()) next_ = parts_.emplace(next_);
    return reinterpret_cast<T*>((*next_++)(count * sizeof(T)));
  }

  template <typename T, typename... Arguments>
  T* Make(Arguments&&... arguments) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (Take<T>(1)) T(std::forward<Arguments>(arguments)...);
  }

 private:
  std::vector<Scratch<char>> parts_;
  std::vector<Scratch<char>>::iterator next_ = parts_.begin();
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
