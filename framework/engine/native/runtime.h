// What the handlers share: threads, a cache of primitives, and running one on plain arrays.
//
// oneDNN's own OpenMP threads would spin on the cores that XLA's threads need next. So each primitive runs on one
// thread, and a handler divides its batch among XLA's threads. How it divides depends only on the shapes and the
// number of threads, never on timing, so results repeat bit for bit.
#pragma once

#include <omp.h>
#include <xmmintrin.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "dnnl.hpp"
#include "xla/ffi/api/ffi.h"

// Exports the handler `name`, which calls `function` with XLA's threads and then the arguments that `binding` lists.
#define FRAMEWORK_HANDLER(name, function, binding)                                 \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, function, xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>() binding)

namespace framework {

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;
using Ints = ffi::Span<const int64_t>;
using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;

inline const dnnl::engine& Engine() {
  static auto* engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

// While it lives, this thread runs oneDNN alone and flushes denormals, as XLA does, whichever thread it is.
class Alone {
 public:
  Alone() { omp_set_num_threads(1), _mm_setcsr(flags_ | 0x8040); }
  ~Alone() { omp_set_num_threads(threads_), _mm_setcsr(flags_); }

 private:
  int threads_ = omp_get_max_threads();
  unsigned flags_ = _mm_getcsr();
};

// How many parts to cut `rows` into, given the operations in a row: waking a thread must be worth its cost.
inline int64_t Parts(const ffi::ThreadPool& pool, int64_t rows, int64_t work_per_row) {
  return std::max<int64_t>(1, std::min({pool.num_threads(), rows, rows * work_per_row / 500'000}));
}

// Calls task(part, first row, rows) for each part, and returns when all have. The caller works too and takes any part
// that no other thread has begun, so a busy pool cannot deadlock it.
inline ffi::Error Parallel(ffi::ThreadPool& pool, int64_t parts, int64_t rows,
                           const std::function<void(int64_t, int64_t, int64_t)>& task) {
  struct Progress {
    std::atomic<int64_t> begun{0}, ended{0};
    std::mutex mutex;
    std::condition_variable finished;
    std::string error;
  };
  auto progress = std::make_shared<Progress>();
  auto work = [progress, parts, rows, task = &task] {
    for (int64_t part; (part = progress->begun++) < parts;) {
      try {
        Alone alone;
        int64_t first = rows * part / parts;
        (*task)(part, first, rows * (part + 1) / parts - first);
      } catch (const std::exception& error) {
        std::lock_guard lock(progress->mutex);
        progress->error = std::string("oneDNN failed (FRAMEWORK_ONEDNN=0 turns it off): ") + error.what();
      }
      std::lock_guard lock(progress->mutex);
      if (++progress->ended == parts) progress->finished.notify_one();
    }
  };
  for (int64_t i = 1; i < std::min(parts, pool.num_threads()); ++i) pool.Schedule(decltype(work)(work));
  work();
  // The others end at about the same time, and falling asleep would cost more than waiting for them.
  for (int i = 0; i < 10'000 && progress->ended < parts; ++i) _mm_pause();
  std::unique_lock lock(progress->mutex);
  progress->finished.wait(lock, [&] { return progress->ended == parts; });
  return progress->error.empty() ? ffi::Error::Success() : ffi::Error::Internal(progress->error);
}

// What `make` returned for this key. Each call site has its own table, emptied when very many shapes have come.
template <typename Make>
auto Cached(const Dims& key, Make make) {
  using Value = decltype(make());
  static auto* table = new std::map<Dims, std::shared_ptr<const Value>>;
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  if (auto found = table->find(key); found != table->end()) return found->second;
  if (table->size() >= 1024) table->clear();
  return (*table)[key] = std::make_shared<const Value>(make());
}

// At least `bytes` of this thread's memory, aligned for vectors. It is the caller's until the next call for `slot`.
inline char* Scratch(int slot, size_t bytes) {
  thread_local std::unordered_map<int, std::vector<char>> slots;
  auto& memory = slots[slot];
  if (memory.size() < bytes + 64) memory = std::vector<char>(bytes + 64);
  return memory.data() + (-reinterpret_cast<uintptr_t>(memory.data()) & 63);
}

// A primitive may be run by several threads at once only if each brings its own scratch memory.
inline dnnl::primitive_attr Attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// A primitive, made with Attributes(), that runs on the caller's arrays, and converts those that it wants laid out
// otherwise.
class Primitive {
 public:
  struct Argument {
    int id;  // DNNL_ARG_...
    Layout given;
    bool written = false;
  };

  Primitive(const dnnl::primitive_desc& description, const std::vector<Argument>& arguments)
      : kernel_(description), scratchpad_(description.scratchpad_desc()) {
    for (const auto& argument : arguments) {
      Slot slot{argument, description.query_md(dnnl::query::exec_arg_md, argument.id)};
      if (slot.wanted != slot.given) {
        auto [from, to] = slot.written ? std::pair(slot.wanted, slot.given) : std::pair(slot.given, slot.wanted);
        dnnl::reorder::primitive_desc conversion(Engine(), from, Engine(), to, Attributes());
        slot.convert = dnnl::reorder(conversion);
        slot.scratchpad = conversion.scratchpad_desc();
      }
      slots_.push_back(slot);
    }
  }

  // `arrays` are in the order of the constructor's arguments.
  void operator()(const std::vector<const void*>& arrays) const {
    Memories given, wanted;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const auto& slot = slots_[i];
      given[slot.id] = dnnl::memory(slot.given, Engine(), const_cast<void*>(arrays[i]));
      wanted[slot.id] = slot.convert ? Temporary(slot.id, slot.wanted) : given[slot.id];
      if (slot.convert && !slot.written)
        Execute(slot.convert, slot.scratchpad, {{DNNL_ARG_FROM, given[slot.id]}, {DNNL_ARG_TO, wanted[slot.id]}});
    }
    Execute(kernel_, scratchpad_, wanted);
    for (const auto& slot : slots_)
      if (slot.convert && slot.written)
        Execute(slot.convert, slot.scratchpad, {{DNNL_ARG_FROM, wanted[slot.id]}, {DNNL_ARG_TO, given[slot.id]}});
  }

 private:
  using Memories = std::unordered_map<int, dnnl::memory>;
  struct Slot : Argument {
    Layout wanted, scratchpad;
    dnnl::primitive convert;
  };

  static dnnl::memory Temporary(int id, const Layout& layout) {
    return dnnl::memory(layout, Engine(), Scratch(id, layout.get_size()));
  }

  static void Execute(const dnnl::primitive& primitive, const Layout& scratchpad, Memories memories) {
    thread_local dnnl::stream stream(Engine());
    memories[DNNL_ARG_SCRATCHPAD] = Temporary(DNNL_ARG_SCRATCHPAD, scratchpad);
    primitive.execute(stream, memories);
    stream.wait();
  }

  dnnl::primitive kernel_;
  Layout scratchpad_;
  std::vector<Slot> slots_;
};

// A sum over the batch that each part makes for its own rows. The parts are added in a fixed order.
class PartialSums {
 public:
  PartialSums(Output& result, int64_t parts)
      : result_(result->typed_data()), size_(result->element_count()), parts_(parts),
        others_(new float[size_ * (parts - 1)]) {}

  float* operator[](int64_t part) const { return part ? &others_[size_ * (part - 1)] : result_; }

  ffi::Error Add(ffi::ThreadPool& pool) const {
    return Parallel(pool, Parts(pool, size_, 4 * (parts_ - 1)), size_, [&](int64_t, int64_t first, int64_t count) {
      for (int64_t part = 1; part < parts_; ++part)
        std::transform(result_ + first, result_ + first + count, (*this)[part] + first, result_ + first, std::plus());
    });
  }

 private:
  float* result_;
  int64_t size_, parts_;
  std::unique_ptr<float[]> others_;
};

}  // namespace framework
