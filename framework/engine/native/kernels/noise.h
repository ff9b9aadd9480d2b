// The uniform numbers of engine/ops/noise.py, bit for bit.
#pragma once

#include "vectors.h"

namespace framework {

class Noise {
 public:
  // `key` is a seed and a count of draws.
  explicit Noise(const uint64_t* key) : start_(Mix(key[0] ^ Mix((key[1] + 1) * kGolden))) {}

  // Writes the numbers at `count` positions, from `first` on. It may write up to a vector more.
  void Fill(int64_t first, int64_t count, float* to) const {
    // The even and the odd positions, whose high halves are then interleaved.
    Words even, odd;
    UNROLLED for (int lane = 0; lane < kLanes / 2; ++lane) even[lane] = start_ + (first + 2 * lane) * kGolden;
    odd = even + kGolden;
    for (int64_t i = 0; i < count; i += kLanes, even += kLanes * kGolden, odd += kLanes * kGolden) {
      // The last step of `Mix` does not change the 23 highest bits.
      const Words cells = Multiplied(even) >> 41 | Multiplied(odd) >> 41 << 32;
      Store(to + i, (__builtin_convertvector(reinterpret_cast<Integers>(cells), Floats) + 0.5f) * 0x1p-23f);
    }
  }

 private:
  typedef uint64_t Words __attribute__((vector_size(4 * kLanes)));
  static constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;

  template <typename T>
  INLINE static T Multiplied(T z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    return (z ^ z >> 27) * 0x94D049BB133111EB;
  }

  static uint64_t Mix(uint64_t z) { return Multiplied(z) ^ Multiplied(z) >> 31; }

  uint64_t start_;
};

}  // namespace framework
