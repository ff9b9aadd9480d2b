// A 3 x 3 convolution of stride 1 in 36 products for each 4 x 4 outputs, where the direct method takes 144 (Lavin and
// Gray, 2016). A tile is those outputs, and the 6 x 6 inputs that they read.
//
// Its sums and differences would spread a NaN over a tile, and turn infinity into NaN. So both functions return false
// if a result is not finite, and the caller then takes the direct method.
#pragma once

#include "multiply.h"

namespace framework::winograd {

constexpr int kSide = 4, kPoints = 36;

// The method evaluates polynomials at 0, ±a, ±b and infinity. These two values keep the rounding error small.
constexpr float a = 0.625f, a2 = a * a, b = 1.5f, b2 = b * b;
constexpr float kAtZero = 1 / (a2 * b2), kAtA = 0.5f / (a2 * (a2 - b2)), kAtB = 0.5f / (b2 * (b2 - a2));

INLINE void SumAndDifference(Floats even, Floats odd, Floats* y) { y[0] = even + odd, y[1] = even - odd; }

// Each transform is along one axis, from kIn values to kOut.
struct OfInput {
  static constexpr int kIn = 6, kOut = 6;
  INLINE static void Apply(const Floats* x, Floats* y) {
    y[0] = x[4] - (a2 + b2) * x[2] + a2 * b2 * x[0];
    SumAndDifference(x[4] - b2 * x[2], a * (x[3] - b2 * x[1]), y + 1);
    SumAndDifference(x[4] - a2 * x[2], b * (x[3] - a2 * x[1]), y + 3);
    y[5] = x[5] - (a2 + b2) * x[3] + a2 * b2 * x[1];
  }
};

struct OfKernel {
  static constexpr int kIn = 3, kOut = 6;
  INLINE static void Apply(const Floats* x, Floats* y) {
    y[0] = kAtZero * x[0];
    SumAndDifference(kAtA * (x[0] + a2 * x[2]), kAtA * a * x[1], y + 1);
    SumAndDifference(kAtB * (x[0] + b2 * x[2]), kAtB * b * x[1], y + 3);
    y[5] = x[2];
  }
};

struct ToOutput {
  static constexpr int kIn = 6, kOut = 4;
  INLINE static void Apply(const Floats* x, Floats* y) {
    y[0] = x[0] + (x[1] + x[2]) + (x[3] + x[4]);
    y[1] = a * (x[1] - x[2]) + b * (x[3] - x[4]);
    y[2] = a2 * (x[1] + x[2]) + b2 * (x[3] + x[4]);
    y[3] = x[5] + a2 * a * (x[1] - x[2]) + b2 * b * (x[3] - x[4]);
  }
};

// These two are the transposes of the last two.
struct ToKernel {
  static constexpr int kIn = 6, kOut = 3;
  INLINE static void Apply(const Floats* x, Floats* y) {
    y[0] = kAtZero * x[0] + kAtA * (x[1] + x[2]) + kAtB * (x[3] + x[4]);
    y[1] = kAtA * a * (x[1] - x[2]) + kAtB * b * (x[3] - x[4]);
    y[2] = x[5] + kAtA * a2 * (x[1] + x[2]) + kAtB * b2 * (x[3] + x[4]);
  }
};

struct OfOutput {
  static constexpr int kIn = 4, kOut = 6;
  INLINE static void Apply(const Floats* x, Floats* y) {
    y[0] = x[0];
    SumAndDifference(x[0] + a2 * x[2], a * (x[1] + a2 * x[3]), y + 1);
    SumAndDifference(x[0] + b2 * x[2], b * (x[1] + b2 * x[3]), y + 3);
    y[5] = x[3];
  }
};

// Transforms a square of pixels along both axes. from(i) and to(i) give the address of the ith, row by row. The result
// is zero if all that was written is finite, and else NaN.
template <typename T, typename From, typename To>
INLINE Floats Transform(int64_t channels, From from, To to) {
  Floats zero{};
  EachVector(channels, [&](int64_t c, int64_t count) INLINED {
    Floats halfway[T::kIn][T::kOut], line[T::kIn], result[T::kOut];
    UNROLLED for (int i = 0; i < T::kIn; ++i) {
      UNROLLED for (int j = 0; j < T::kIn; ++j) line[j] = Load(from(i * T::kIn + j) + c, count);
      T::Apply(line, halfway[i]);
    }
    UNROLLED for (int j = 0; j < T::kOut; ++j) {
      UNROLLED for (int i = 0; i < T::kIn; ++i) line[i] = halfway[i][j];
      T::Apply(line, result);
      UNROLLED for (int i = 0; i < T::kOut; ++i) Store(to(i * T::kOut + j) + c, result[i], count);
      UNROLLED for (int i = 0; i < T::kOut; ++i) zero += result[i] * 0.0f;
    }
  });
  return zero;
}

// Where a tile is: its example, and its first output.
struct Position {
  int64_t example, row, column;
};

// An array of (batch, height, width, channels) as squares of pixels, which begin `top` and `left` before the tiles.
class Image {
 public:
  Image(const Input& array, int64_t top, int64_t left)
      : channels(array.dimensions()[3]),
        data_(array.typed_data()),
        batch_(array.dimensions()[0]),
        height_(array.dimensions()[1]),
        width_(array.dimensions()[2]),
        top_(top),
        left_(left) {}

  // Calls f(a function that gives the address of each pixel of a square). Those beyond the edge are at `outside`.
  template <int kSize, typename F>
  INLINE void WithSquare(const Position& tile, float* outside, F f) const {
    const int64_t row = tile.row - top_, column = tile.column - left_, line = width_ * channels, step = channels;
    float* const corner = data_ + (tile.example * height_ + row) * line + column * step;
    if (row >= 0 && column >= 0 && row + kSize <= height_ && column + kSize <= width_)
      return f([=](int i) INLINED { return corner + i / kSize * line + i % kSize * step; });
    float* pixels[kSize * kSize];
    UNROLLED for (int i = 0; i < kSize * kSize; ++i) {
      const bool is_inside = static_cast<uint64_t>(row + i / kSize) < static_cast<uint64_t>(height_) &&
                             static_cast<uint64_t>(column + i % kSize) < static_cast<uint64_t>(width_);
      pixels[i] = is_inside ? corner + i / kSize * line + i % kSize * step : outside;
    }
    f([&](int i) INLINED { return pixels[i]; });
  }

  // Asks for the last 4 x 4 pixels of the squares at some tiles of `outputs`. The rest were read for earlier tiles.
  // Done between the products, it hides the time that the transforms would wait for memory.
  template <int kSize>
  void FetchAhead(const Image& outputs, Range tiles) const {
    outputs.EachTile(tiles, [&](int64_t, const Position& tile) INLINED {
      const int64_t row = tile.row - top_ + kSize - kSide, column = tile.column - left_ + kSize - kSide;
      const float* line = data_ + ((tile.example * height_ + row) * width_ + column) * channels;
      for (int i = 0; i < kSide; ++i, line += width_ * channels)
        for (int64_t j = 0; j < kSide * channels; j += 16) Prefetch(line + j);
    });
  }

  // These two are for the outputs, which the tiles cover.
  int64_t Tiles() const { return batch_ * RoundUp(height_, kSide) * RoundUp(width_, kSide) / (kSide * kSide); }

  template <typename F>
  INLINE void EachTile(Range tiles, F f) const {
    const int64_t across = RoundUp(width_, kSide) / kSide, down = RoundUp(height_, kSide) / kSide;
    Position at{tiles.first / across / down, tiles.first / across % down * kSide, tiles.first % across * kSide};
    for (int64_t i = 0; i < tiles.count; ++i) {
      f(i, at);
      if ((at.column += kSide) >= width_) at.column = 0, at.row += kSide;
      if (at.row >= height_) at.row = 0, ++at.example;
    }
  }

  const int64_t channels;

 private:
  float* data_;
  int64_t batch_, height_, width_, top_, left_;
};

// A matrix of `rows` by `width` for each of a tile's points.
class Points {
 public:
  // A line between the matrices keeps them from all falling on the same sets of the cache.
  Points(int64_t rows, int64_t width, Scratch<float>& scratch)
      : width_(width),
        size_(RoundUp(rows * width, 32) + 16),
        data_(scratch(kPoints * size_)),
        rows_(Steps(rows, width)),
        columns_(Steps(width, 1)) {}

  auto Row(int64_t row) const {
    return [first = data_ + row * width_, size = size_](int point) INLINED { return first + point * size; };
  }
  Matrix From(int point) const { return {data_ + point * size_, rows_.data(), columns_.data()}; }
  Target To(int point, bool adds = false) const { return {data_ + point * size_, rows_.data(), adds}; }

  // Fills a row for each of some tiles of `outputs`, from its square in `image`.
  template <typename T>
  void Fill(const Image& image, const Image& outputs, Range tiles) const {
    thread_local Scratch<float> scratch;
    float* zeros = scratch(width_);
    outputs.EachTile(tiles, [&](int64_t i, const Position& tile) INLINED {
      image.WithSquare<T::kIn>(tile, zeros, [&](auto pixel) INLINED { Transform<T>(width_, pixel, Row(i)); });
    });
  }

 private:
  int64_t width_, size_;
  float* data_;
  std::vector<Offset> rows_, columns_;
};

// How many tiles to take at a time: few enough for their points to stay in the cache, and enough to use the kernel's.
inline int64_t TilesTogether(int64_t channels, int64_t filters) { return channels + filters <= 192 ? 30 : 60; }

thread_local Scratch<float> scratch[5];

inline void ExpectShapes(const Input& x, const Input& kernel, const Input& y) {
  EXPECT(HasRank(x, 4) && HasRank(y, 4) && x.dimensions()[0] == y.dimensions()[0]);
  EXPECT(HasShape(kernel, {3, 3, Width(x), Width(y)}));
}

// With `is_gradient`, x is the output's gradient and y the input's: the kernel is turned round, and transposed.
inline bool Convolve(Pool& pool, const Input& x, const Input& kernel, Output& y, Ints before, bool is_gradient) {
  ExpectShapes(is_gradient ? *y : x, kernel, is_gradient ? x : *y);
  const Image input(x, is_gradient ? 2 - before[0] : before[0], is_gradient ? 2 - before[1] : before[1]),
      output(*y, 0, 0);
  const int64_t depth = input.channels, n = output.channels, together = TilesTogether(depth, n);
  const int64_t rows = kernel.dimensions()[2], width = kernel.dimensions()[3];
  const Points weights(rows, width, scratch[0]);
  ParallelRows(pool, rows, 256 * rows * width, [&](Range some) {
    for (int64_t row = some.first; row < some.end(); ++row) {
      const auto tap = [&](int i) { return kernel.typed_data() + ((is_gradient ? 8 - i : i) * rows + row) * width; };
      Transform<OfKernel>(width, tap, weights.Row(row));
    }
  });
  Packed packed[kPoints];
  float* panels = scratch[1](kPoints * Packed::Size(depth, n));
  ParallelRows(pool, kPoints, 256 * rows * width, [&](Range some) {
    for (int64_t i = some.first; i < some.end(); ++i)
      packed[i] = Packed(is_gradient ? weights.From(i).Transposed() : weights.From(i), depth, n,
                         panels + i * Packed::Size(depth, n));
  });
  std::atomic<bool> is_finite = true;
  ParallelRows(pool, output.Tiles(), kPoints * output.Tiles() * depth * n, [&](Range share) {
    const Points inputs(together, depth, scratch[2]), products(together, n, scratch[3]);
    float* unused = scratch[4](n);
    Floats zero{};
    share.EachPart(together, 30, [&](Range tiles) {
      inputs.Fill<OfInput>(input, output, tiles);
      for (int point = 0; point < kPoints; ++point) {
        input.FetchAhead<OfInput::kIn>(output, Range{tiles.end(), tiles.count}.Part(point, kPoints));
        output.FetchAhead<kSide>(output, tiles.Part(point, kPoints));
        packed[point].Multiply(inputs.From(point), products.To(point), tiles.count);
      }
      output.EachTile(tiles, [&](int64_t i, const Position& tile) INLINED {
        output.WithSquare<kSide>(tile, unused,
                                 [&](auto pixel) INLINED { zero += Transform<ToOutput>(n, products.Row(i), pixel); });
      });
    });
    if (Sum(zero) != 0) is_finite = false;
  });
  return is_finite;
}

inline bool KernelGradient(Pool& pool, const Input& x, const Input& y, Output& kernel, Ints before) {
  ExpectShapes(x, *kernel, y);
  const Image input(x, before[0], before[1]), output(y, 0, 0);
  const int64_t channels = input.channels, filters = output.channels, together = 2 * TilesTogether(channels, filters);
  const int64_t most = std::clamp<int64_t>(output.Tiles() / together, 1, std::max<int64_t>(pool.num_threads(), 1));
  const int64_t parts = Parts(pool, most, kPoints * output.Tiles() * channels * filters);
  const PartialSums gradient(kernel, parts);
  std::atomic<bool> is_finite = true;
  Parallel(pool, parts, [&](int64_t part) {
    const Points sums(channels, filters, scratch[0]), inputs(together, channels, scratch[2]),
        outputs(together, filters, scratch[3]);
    const Range share = Range{0, output.Tiles()}.Part(part, parts);
    share.EachPart(together, 1, [&](Range tiles) {
      inputs.Fill<OfInput>(input, output, tiles);
      outputs.Fill<OfOutput>(output, output, tiles);
      for (int point = 0; point < kPoints; ++point) {
        const Range later = Range{tiles.end(), tiles.count}.Part(point, kPoints);
        input.FetchAhead<OfInput::kIn>(output, later);
        output.FetchAhead<kSide>(output, later);
        const Target target = sums.To(point, tiles.first > share.first);
        Multiply(inputs.From(point).Transposed(), outputs.From(point), target, channels, filters, tiles.count);
      }
    });
    Floats zero{};
    for (int64_t c = 0; c < channels; ++c)
      zero += Transform<ToKernel>(filters, sums.Row(c),
                                  [&](int i) { return gradient[part] + (i * channels + c) * filters; });
    if (Sum(zero) != 0) is_finite = false;
  });
  gradient.Add(pool);
  return is_finite;
}

}  // namespace framework::winograd
