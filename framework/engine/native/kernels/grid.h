// Offsets in an array, as contraction.py describes them.
#pragma once

#include "runtime.h"

namespace framework {

using Offset = int32_t;

inline int64_t Volume(Ints sizes) {
  int64_t volume = 1;
  for (int64_t size : sizes) volume *= size;
  return volume;
}

// The offsets start + i * steps[0] + j * steps[1] + ..., with the last index running fastest.
class Grid {
 public:
  explicit Grid(Reader& reader)
      : start_(reader.Number()), counts_(reader.List()), steps_(reader.Numbers(counts_.size())) {
    EXPECT(counts_.size() > 0);
    for (int64_t count : counts_) EXPECT(count > 0);
  }

  int64_t size() const { return Volume(counts_); }

  int64_t operator[](int64_t index) const {
    int64_t offset = start_;
    for (size_t axis = counts_.size(); --axis; index /= counts_[axis]) offset += index % counts_[axis] * steps_[axis];
    return offset + index * steps_[0];
  }

  bool IsRun(int64_t step) const { return counts_.size() == 1 && (steps_[0] == step || counts_[0] == 1); }

  // Writes some of the offsets to `table`, and returns that.
  const Offset* Table(Range some, Offset* table) const {
    if (counts_.size() == 1) {
      const Offset first = start_ + some.first * steps_[0], step = steps_[0];
      for (Offset i = 0; i < some.count; ++i) table[i] = first + i * step;
      return table;
    }
    for (int64_t done = 0; done < some.count;) {
      const int64_t index = some.first + done;
      const Offset first = (*this)[index], step = steps_.back();
      const Offset run = std::min(counts_.back() - index % counts_.back(), some.count - done);
      for (Offset i = 0; i < run; ++i) table[done + i] = first + i * step;
      done += run;
    }
    return table;
  }

 private:
  friend struct Reach;
  int64_t start_;
  Ints counts_, steps_;
};

// The least and the greatest sum of one offset from each of some grids.
struct Reach {
  int64_t least = 0, greatest = 0;

  explicit Reach(std::initializer_list<const Grid*> grids) {
    for (const Grid* grid : grids) {
      least += grid->start_;
      greatest += grid->start_;
      for (size_t axis = 0; axis < grid->counts_.size(); ++axis)
        (grid->steps_[axis] < 0 ? least : greatest) += (grid->counts_[axis] - 1) * grid->steps_[axis];
    }
  }

  bool IsWithin(int64_t entries) const { return least >= 0 && greatest < entries; }
};

}  // namespace framework
