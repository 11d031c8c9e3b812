// The tensors of a program. Most have no memory until the arena places them.
#pragma once

#include <deque>

#include "convnet/errors.h"

namespace convnet {

struct Tensor {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
};

struct TensorInfo {
  Index rows;
  Index cols;
  DType dtype;
  NVMatrix memory;  // empty for one that lives in the arena

  // A view is a run of its parent's rows. With cases innermost, so is any range of channels.
  Tensor parent{};
  Index first_row = 0;

  bool shows_padding = false;  // a view in the arena, whose matrix has the padding as further columns
  Index own_stride = 0;        // of a root in the arena, if it has one

  Index bytes() const { return rows * cols * size_of(dtype); }
};

/// Where a tensor lies: some rows of a root, which is a tensor that is no view.
struct Region {
  int root;
  Index begin, end;

  bool overlaps(const Region& other) const { return root == other.root && begin < other.end && other.begin < end; }
  bool adjoins(const Region& next) const { return root == next.root && end == next.begin; }
  bool operator==(const Region&) const = default;
};

class Tensors {
 public:
  Tensor add(Index rows, Index cols, DType dtype);

  /// One that already has its memory.
  Tensor add(const NVMatrix& matrix);

  Tensor add_like(Tensor model);
  Tensor add_view(Tensor parent, Index first_row, Index rows);

  Tensor add_view_with_padding(Tensor parent);

  /// Makes a root a view. Its own views go with it.
  void nest(Tensor root, Tensor parent, Index first_row);

  const TensorInfo& operator[](Tensor tensor) const { return infos_.at(tensor.id); }
  int count() const { return static_cast<int>(infos_.size()); }

  Region region(Tensor tensor) const;
  Tensor root(Tensor tensor) const { return {region(tensor).root}; }
  bool in_arena(Tensor tensor) const { return (*this)[root(tensor)].memory.size() == 0; }
  bool fills_root(Tensor tensor) const { return (*this)[tensor].rows == (*this)[root(tensor)].rows; }

  /// Gives the arena's bfloat16 tensors of that many columns more padding, up to `stride`. Before fusion.
  void lengthen_rows(Index cols, Index stride);
  bool has_long_rows(Tensor tensor) const;

  /// The same for one of them, after fusion.
  void lengthen_rows(Tensor tensor, Index stride) { infos_.at(root(tensor).id).own_stride = stride; }

  /// Of a tensor in the arena, and the bytes that it takes there.
  Index stride(Tensor tensor) const;
  Index padded_bytes(Tensor tensor) const;

  // Both are false if a tensor is unset.
  bool same(Tensor a, Tensor b) const { return a && b && region(a) == region(b); }
  bool overlap(Tensor a, Tensor b) const { return a && b && region(a).overlaps(region(b)); }

 private:
  std::deque<TensorInfo> infos_;
  Index long_cols_ = -1, long_stride_ = 0;
};

}  // namespace convnet
