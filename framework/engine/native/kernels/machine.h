// A small machine for element-wise maths, whose one register holds a block of entries.
//
// Each instruction runs on many entries, so decoding it costs little, and all intermediate values stay in the
// first-level cache. instructions.py writes its programs, and reads the names below from the compiled library.
#pragma once

#include "functions.h"
#include "runtime.h"

// The register's new value, from its old value x and the operands a and b. A truth value is 1 or 0.
#define FRAMEWORK_ARITHMETIC(X)              \
  X(keep, x)                                 \
  X(load_if, b != 0 ? a : x)                 \
  X(load_unless, b != 0 ? x : a)             \
  X(pass_if_positive, a <= 0 ? Floats{} : x) \
  X(rectify, x <= 0 ? Floats{} : x)          \
  X(add, x + a)                              \
  X(add_product, x + a * b)                  \
  X(subtract, x - a)                         \
  X(subtract_from, a - x)                    \
  X(multiply, x* a)                          \
  X(divide, x / a)                           \
  X(divide_into, a / x)                      \
  X(maximum, Maximum(x, a))                  \
  X(minimum, Minimum(x, a))                  \
  X(less, Truth(x < a))                      \
  X(less_equal, Truth(x <= a))               \
  X(greater, Truth(x > a))                   \
  X(greater_equal, Truth(x >= a))            \
  X(equal, Truth(x == a))                    \
  X(not_equal, Truth(x != a))                \
  X(square, x* x)                            \
  X(sqrt, Sqrt(x))                           \
  X(abs, Abs(x))                             \
  X(negate, -x)

// The same for those that need many registers of their own.
#define FRAMEWORK_FUNCTIONS(X)          \
  X(exp, WideExp(x))                    \
  X(expm1, WideExpMinusOne(x))          \
  X(log, Log(x))                        \
  X(softplus, Softplus(x))              \
  X(sigmoid, Logistic(x).value)         \
  X(tanh, Tanh(x))                      \
  X(gelu, Gelu(x).value)                \
  X(gelu_slope, Gelu(x).slope)          \
  X(gelu_tanh, GeluTanh(x).value)       \
  X(gelu_tanh_slope, GeluTanh(x).slope) \
  X(silu, Silu(x).value)                \
  X(silu_slope, Silu(x).slope)

#define FRAMEWORK_INSTRUCTIONS(X) FRAMEWORK_ARITHMETIC(X) FRAMEWORK_FUNCTIONS(X)
#define FRAMEWORK_ENUMERATOR(name, ...) name,
#define FRAMEWORK_NAME(name, ...) #name " "

namespace framework::machine {

enum class Code { FRAMEWORK_INSTRUCTIONS(FRAMEWORK_ENUMERATOR) kCount };

constexpr int kBlockVectors = kRegisters / 2, kBlock = kBlockVectors * kLanes;

// An operand's entries from an offset on are at data + (offset & mask). The mask is 0 for what has only one block.
struct Place {
  float* data;
  int64_t mask;
  bool is_streamed;  // whether it lies in memory, where the processor would not foresee the program's bursts

  INLINE float* At(int64_t offset) const { return data + (offset & mask); }
};

// Loads the register `from` a place unless that is null, operates on it, and stores it `to` one unless that is null.
struct Instruction {
  Code code;
  const Place *from, *a, *b, *to;
};

INLINE Floats Truth(Integers holds) { return holds ? Splat(1) : Floats{}; }

__attribute__((noinline)) inline void ApplyFunction(Code code, Floats* values, int count) {
  switch (code) {
#define FRAMEWORK_CASE(name, result)  \
  case Code::name:                    \
    for (int i = 0; i < count; ++i) { \
      const Floats x = values[i];     \
      values[i] = result;             \
    }                                 \
    break;
    FRAMEWORK_FUNCTIONS(FRAMEWORK_CASE)
#undef FRAMEWORK_CASE
    default: __builtin_unreachable();
  }
}

// Runs a program on kVectors vectors from `offset` on, of `count` entries each.
template <int kVectors>
INLINE void RunBlock(const Instruction* first, const Instruction* end, int64_t offset, int64_t count) {
  Floats values[kVectors] = {};
  for (const Instruction* instruction = first; instruction < end; ++instruction) {
    if (instruction->from) {
      const float* from = instruction->from->At(offset);
      UNROLLED for (int i = 0; i < kVectors; ++i) values[i] = Load(from + i * kLanes, count);
    }
    switch (instruction->code) {
#define FRAMEWORK_CASE(name, result)                                                     \
  case Code::name: {                                                                     \
    const float *left = instruction->a->At(offset), *right = instruction->b->At(offset); \
    UNROLLED for (int i = 0; i < kVectors; ++i) {                                        \
      [[maybe_unused]] const Floats x = values[i];                                       \
      [[maybe_unused]] const Floats a = Load(left + i * kLanes, count);                  \
      [[maybe_unused]] const Floats b = Load(right + i * kLanes, count);                 \
      values[i] = result;                                                                \
    }                                                                                    \
    break;                                                                               \
  }
      FRAMEWORK_ARITHMETIC(FRAMEWORK_CASE)
#undef FRAMEWORK_CASE
      default: {
        Floats spilled[kVectors];  // a copy, so that `values` can stay in registers
        UNROLLED for (int i = 0; i < kVectors; ++i) spilled[i] = values[i];
        ApplyFunction(instruction->code, spilled, kVectors);
        UNROLLED for (int i = 0; i < kVectors; ++i) values[i] = spilled[i];
      }
    }
    if (instruction->to) {
      float* to = instruction->to->At(offset);
      UNROLLED for (int i = 0; i < kVectors; ++i) Store(to + i * kLanes, values[i], count);
    }
  }
}

// Runs the instructions from `first` to before `end` on `entries` entries.
inline void Run(const Instruction* first, const Instruction* end, const Place* places, int64_t place_count,
                int64_t entries) {
  constexpr int kAhead = 512, kMostStreams = 16;
  const float* streams[kMostStreams];
  int stream_count = 0;
  for (int64_t i = 0; i < place_count && stream_count < kMostStreams; ++i)
    if (places[i].is_streamed) streams[stream_count++] = places[i].data;
  int64_t offset = 0;
  for (; offset + kBlock <= entries; offset += kBlock) {
    for (int stream = 0; stream < stream_count; ++stream) {
      UNROLLED for (int i = 0; i < kBlock; i += 16) Prefetch(streams[stream] + offset + kAhead + i);
    }
    RunBlock<kBlockVectors>(first, end, offset, kLanes);
  }
  for (; offset < entries; offset += kLanes) RunBlock<1>(first, end, offset, entries - offset);
}

}  // namespace framework::machine
