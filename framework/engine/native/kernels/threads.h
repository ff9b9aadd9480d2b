// Dividing a kernel's work among XLA's threads.
//
// The parts depend only on the shapes and the number of threads, never on timing, so results repeat bit for bit
// whichever thread takes which.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#if defined(__linux__)
#include <sched.h>
#endif

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace framework {

using Pool = xla::ffi::ThreadPool;

// A run of consecutive numbers.
struct Range {
  int64_t first, count;

  int64_t end() const { return first + count; }

  // One of `parts` nearly equal parts, which begin at multiples of `unit`.
  Range Part(int64_t part, int64_t parts, int64_t unit = 1) const {
    if (parts == 1) return *this;  // which spares a small kernel the divisions
    const int64_t units = (count + unit - 1) / unit;
    const int64_t from = units * part / parts * unit, to = std::min(units * (part + 1) / parts * unit, count);
    return {first + from, to - from};
  }

  // Calls f with nearly equal parts of at most about `most`.
  template <typename F>
  void EachPart(int64_t most, int64_t unit, F f) const {
    const int64_t parts = count <= most ? count > 0 : (count + most - 1) / most;
    for (int64_t part = 0; part < parts; ++part) f(Part(part, parts, unit));
  }
};

// A reference to a function, which must outlive it. Unlike std::function, it allocates nothing.
template <typename Argument>
class Callable {
 public:
  template <typename F>
  Callable(const F& f)
      : function_(&f), call_([](const void* function, Argument x) { (*static_cast<const F*>(function))(x); }) {}

  void operator()(Argument x) const { call_(function_, x); }

 private:
  const void* function_;
  void (*call_)(const void*, Argument);
};

namespace threads {

using Task = Callable<int64_t>;
using Clock = std::chrono::steady_clock;

// How long a thread waits awake. Waking one that has fallen asleep takes about as long.
constexpr std::chrono::microseconds kPatience(50);

// While it lives, this thread flushes denormals, as XLA does, whichever thread it is.
class FlushDenormals {
#if defined(__AVX__)
 public:
  FlushDenormals() {
    if (~flags_ & kFlush) _mm_setcsr(flags_ | kFlush);
  }
  ~FlushDenormals() {
    if (~flags_ & kFlush) _mm_setcsr(flags_);
  }

 private:
  static constexpr unsigned kFlush = 0x8040;
  unsigned flags_ = _mm_getcsr();
#else
 public:
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(flags_));
    if (!(flags_ & kFlush)) Set(flags_ | kFlush);
  }
  ~FlushDenormals() {
    if (!(flags_ & kFlush)) Set(flags_);
  }

 private:
  static constexpr uint64_t kFlush = 1 << 24;
  static void Set(uint64_t flags) { asm volatile("msr fpcr, %0" : : "r"(flags) : "memory"); }
  uint64_t flags_;
#endif
};

inline int64_t ThisCore() {
#if defined(__linux__)
  return std::max(sched_getcpu(), 0);
#else
  return 0;
#endif
}

// Whether `condition` came true in that time.
template <typename F>
bool SpinUntil(Clock::duration patience, F condition) {
  for (const auto end = Clock::now() + patience; !condition();)
    if (Clock::now() > end) return false;
  return true;
}

// The parts of one task, which any thread may take.
class Job {
 public:
  Job(const Task& task, int64_t parts, int64_t threads)
      : task_(task), parts_(parts), threads_(threads), taken_(parts) {}

  // Whether any part was left. A core begins at the same place in each job, so that it finds its data in its cache.
  bool Work() {
    [[maybe_unused]] FlushDenormals flush;
    bool worked = false;
    for (int64_t i = 0, first = ThisCore() % threads_ * parts_ / threads_; i < parts_; ++i) {
      if (const int64_t part = (first + i) % parts_; !taken_[part].exchange(true)) {
        Run(part);
        worked = true;
      }
    }
    return worked;
  }

  void Wait() {
    const auto has_ended = [&] { return ended_ == parts_; };
    if (!SpinUntil(4 * kPatience, has_ended)) {
      std::unique_lock lock(mutex_);
      finished_.wait(lock, has_ended);
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void Run(int64_t part) {
    std::exception_ptr error;
    try {
      task_(part);
    } catch (...) {
      error = std::current_exception();
    }
    std::lock_guard lock(mutex_);
    if (error) error_ = error;
    if (++ended_ == parts_) finished_.notify_one();
  }

  const Task& task_;  // which is gone once all parts have ended
  const int64_t parts_, threads_;
  std::vector<std::atomic<bool>> taken_;
  std::atomic<int64_t> ended_ = 0;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::exception_ptr error_;
};

// Kernels follow one another closely, so a thread that has helped with one waits a little for the next.
class Helpers {
 public:
  void Call(Pool& pool, const std::shared_ptr<Job>& job, int64_t count) {
    std::atomic_store(&latest_, job);
    ++posted_;
    for (int64_t i = waiting_; i < count; ++i) pool.Schedule([this, job] { Help(job); });
  }

 private:
  // After this long, a helper goes back to the pool, where another program may be waiting for a thread.
  static constexpr std::chrono::milliseconds kLongestStay{2};

  void Help(std::shared_ptr<Job> job) {
    const auto end = Clock::now() + kLongestStay;
    for (uint64_t seen = posted_; job->Work() && Clock::now() < end; job = std::atomic_load(&latest_)) {
      ++waiting_;
      SpinUntil(kPatience, [&] { return posted_ != seen; });
      --waiting_;
      seen = posted_;
    }
  }

  std::shared_ptr<Job> latest_;
  std::atomic<uint64_t> posted_ = 0;
  std::atomic<int64_t> waiting_ = 0;
};

}  // namespace threads

// How many parts to cut `rows` into. `work` is in multiply-adds, or what takes as long as they do.
inline int64_t Parts(const Pool& pool, int64_t rows, int64_t work) {
  constexpr int64_t kWorthAThread = 750'000, kWorthAnotherPart = 8'000'000;
  if (work < 2 * kWorthAThread) return std::min<int64_t>(1, rows);
  const int64_t threads = std::clamp<int64_t>(work / kWorthAThread, 1, std::max<int64_t>(pool.num_threads(), 1));
  // XLA may be keeping some threads busy. Several parts to a thread let those that come late still take a share.
  return std::min(threads * std::clamp<int64_t>(work / threads / kWorthAnotherPart, 1, 4), rows);
}

// Calls task(part) for each part, and returns when all have. The caller works too and takes any part that no other
// thread has begun, so a busy pool cannot deadlock it.
inline void Parallel(Pool& pool, int64_t parts, const threads::Task& task) {
  if (parts == 1) {
    [[maybe_unused]] threads::FlushDenormals flush;
    return task(0);
  }
  static auto& helpers = *new threads::Helpers;  // never destroyed, since one may still be waiting at exit
  const int64_t count = std::clamp<int64_t>(pool.num_threads(), 1, parts);
  const auto job = std::make_shared<threads::Job>(task, parts, count);
  helpers.Call(pool, job, count - 1);
  job->Work();
  job->Wait();
}

// Calls task(some rows) until all `rows` are done.
inline void ParallelRows(Pool& pool, int64_t rows, int64_t work, const Callable<Range>& task) {
  const int64_t parts = Parts(pool, rows, work);
  Parallel(pool, parts, [&](int64_t part) { task(Range{0, rows}.Part(part, parts)); });
}

}  // namespace framework
