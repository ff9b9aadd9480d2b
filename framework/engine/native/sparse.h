// A convolution's two gradients where its output's gradient is mostly zeros, as it is before max pooling.
//
// Each entry that is not zero ties one window to one filter: it adds a multiple of the window to the filter's gradient,
// and a multiple of the filter to the window's. The zeros cost nothing.
#pragma once

#include "runtime.h"

namespace framework {

class Sparse {
 public:
  // Whether this beats the dense kernels on `y`, of (windows, filters). It depends on the values alone, so it repeats.
  static bool Suits(Ints x_shape, Ints kernel_shape, const float* y, int64_t windows) {
    int64_t channels = x_shape.back(), length = 1, size = windows * kernel_shape.back();
    for (size_t axis = 0; axis + 1 < kernel_shape.size(); ++axis) length *= kernel_shape[axis];
    bool grouped = channels != kernel_shape[kernel_shape.size() - 2];
    if (grouped || channels % kLanes || length < 2 * kBlock || windows < 4 * kChunk) return false;
    int64_t entries = std::count_if(y, y + size, [](float value) { return value != 0; });
    return entries * Blocks(length) * kBlock <= 0.3 * size * length;
  }

  // `geometry` is stride, gaps between taps and padding before, each for every spatial axis.
  Sparse(Ints x_shape, Ints kernel_shape, Ints y_shape, Ints geometry)
      : channels_(x_shape.back()), filters_(y_shape.back()), padded_(channels_) {
    Repeat(taps_, channels_ / kLanes, kLanes);
    for (int64_t rank = x_shape.size() - 2, axis = rank - 1; axis >= 0; --axis) {
      int64_t stride = geometry[axis], dilation = geometry[rank + axis] + 1, before = geometry[2 * rank + axis];
      Repeat(taps_, kernel_shape[axis], dilation * padded_);
      Repeat(windows_, y_shape[axis + 1], stride * padded_);
      Repeat(pixels_, x_shape[axis + 1], padded_, before * padded_);
      int64_t reach = (y_shape[axis + 1] - 1) * stride + (kernel_shape[axis] - 1) * dilation + 1;
      padded_ *= std::max(reach, before + x_shape[axis + 1]);
    }
    length_ = taps_.size() * kLanes;
    taps_.resize(Blocks(length_) * kVectors);
  }

  void InputGradient(int64_t rows, float* dx, const float* kernel, const float* y) const {
    float *images = Zeros(-1, rows * padded_), *blocks = Zeros(-2, taps_.size() * kLanes * filters_);
    EachWeight([&](int64_t given, int64_t own) { blocks[own] = kernel[given]; });
    Spread(rows, images, blocks, y, false);
    EachPixel(rows, [&](int64_t given, int64_t own) { std::copy_n(images + own, channels_, dx + given); });
  }

  void KernelGradient(int64_t rows, const float* x, float* dkernel, const float* y) const {
    float *images = Zeros(-1, rows * padded_), *blocks = Zeros(-2, taps_.size() * kLanes * filters_);
    EachPixel(rows, [&](int64_t given, int64_t own) { std::copy_n(x + given, channels_, images + own); });
    Spread(rows, images, blocks, y, true);
    EachWeight([&](int64_t given, int64_t own) { dkernel[given] = blocks[own]; });
  }

 private:
  // A block of a window stays in registers, and that block of a chunk of windows in the first-level cache.
  static constexpr int64_t kLanes = 8, kVectors = 8, kBlock = kLanes * kVectors, kChunk = 64;
  static constexpr int64_t kInOrder[kVectors] = {0, 8, 16, 24, 32, 40, 48, 56};
  struct Entry {
    int64_t offset;
    float value;
  };

  static int64_t Blocks(int64_t length) { return (length + kBlock - 1) / kBlock; }

  // Gives a grid of offsets a new outermost axis.
  static void Repeat(Dims& offsets, int64_t count, int64_t step, int64_t first = 0) {
    Dims inner = std::exchange(offsets, {});
    for (int64_t i = 0; i < count; ++i)
      for (int64_t offset : inner) offsets.push_back(first + i * step + offset);
  }

  static float* Zeros(int slot, int64_t size) {
    auto* memory = reinterpret_cast<float*>(Scratch(slot, size * sizeof(float)));
    return std::fill_n(memory, size, 0.0f) - size;
  }

  // Calls f(offset in the caller's array, offset in ours). Our images are padded; our kernel is (block, filter, entry).
  template <typename F>
  void EachPixel(int64_t rows, F f) const {
    for (int64_t row = 0, given = 0; row < rows; ++row)
      for (int64_t pixel : pixels_) f(given, row * padded_ + pixel), given += channels_;
  }
  template <typename F>
  void EachWeight(F f) const {
    for (int64_t first = 0; first < length_; first += kLanes)
      for (int64_t filter = 0, own = first / kBlock * kBlock * filters_ + first % kBlock; filter < filters_; ++filter)
        for (int64_t i = 0; i < kLanes; ++i) f((first + i) * filters_ + filter, own + filter * kBlock + i);
  }

  // A line is a filter (`to_kernel`) or a window. Its entries are the windows or the filters that it is tied to.
  void Spread(int64_t rows, float* images, float* blocks, const float* y, bool to_kernel) const {
    Dims filters{0}, windows, ends;
    Repeat(filters, filters_, kBlock);
    std::vector<Entry> entries(kChunk * filters_ + 1);
    for (int64_t first = 0, each = windows_.size(); first < rows * each; first += kChunk, y += kChunk * filters_) {
      windows.clear(), ends.assign(1, 0);
      for (int64_t i = first; i < std::min(first + kChunk, rows * each); ++i)
        windows.push_back(i / each * padded_ + windows_[i % each]);
      const Dims &lines = to_kernel ? filters : windows, &others = to_kernel ? windows : filters;
      int64_t along = to_kernel ? filters_ : 1, across = to_kernel ? 1 : filters_, count = 0;
      for (size_t line = 0; line < lines.size(); ++line, ends.push_back(count))
        for (size_t other = 0; other < others.size(); ++other) {
          float value = y[line * across + other * along];
          entries[count] = {others[other], value}, count += value != 0;
        }
      for (int64_t i = 0; i < Blocks(length_); ++i) {
        float* block = blocks + i * kBlock * filters_;
        if (to_kernel) Add(lines, ends.data(), entries.data(), images, &taps_[i * kVectors], block, kInOrder);
        else Add(lines, ends.data(), entries.data(), block, kInOrder, images, &taps_[i * kVectors]);
      }
    }
  }

  // Adds to each line's block of `to` the blocks of `from` that its entries name, times their values.
  __attribute__((target_clones("avx2", "default")))
  static void Add(const Dims& lines, const int64_t* ends, const Entry* entries, const float* from,
                  const int64_t* from_vectors, float* to, const int64_t* to_vectors) {
    typedef float Floats __attribute__((vector_size(4 * kLanes)));
    for (size_t line = 0; line < lines.size(); ++line) {
      Floats sums[kVectors] = {};
      for (const Entry* entry = entries + ends[line]; entry < entries + ends[line + 1]; ++entry)
        for (int i = 0; i < kVectors; ++i)
          sums[i] += entry->value * *reinterpret_cast<const Floats*>(from + from_vectors[i] + entry->offset);
      for (int i = 0; i < kVectors; ++i) *reinterpret_cast<Floats*>(to + to_vectors[i] + lines[line]) += sums[i];
    }
  }

  int64_t channels_, filters_, padded_, length_;  // the last two are the sizes of a padded image and of a window
  Dims pixels_{0}, windows_{0}, taps_{0};         // offsets of pixels and windows in an image, and vectors in a window
};

}  // namespace framework
