// Questions about a program's data flow, and changes to it, for the rules of fusion.
#pragma once

#include <list>

#include "convnet/plan/program.h"

namespace convnet {

/// Whether nothing has been folded into its epilogue.
inline bool is_plain(const Op& op) { return !op.rectify && !op.mask; }

/// Holds the operations while it lives. Places stay valid across changes.
class Editor {
 public:
  using Place = std::list<Op>::iterator;

  explicit Editor(Program& program);
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor() = default;

  /// Gives the operations back.
  void finish();

  /// Calls rule(place, meaning) for each operation of that kind, which the rule may erase or move. It may also
  /// erase and move earlier ones.
  template <class Kind, class Rule>
  void for_each(const Rule& rule) {
    for (auto next = ops_.begin(); next != ops_.end();) {
      const auto place = next++;
      if (const Kind* kind = place->as<Kind>()) rule(place, Kind(*kind));
    }
  }

  /// The last operation before `place` that writes the tensor.
  std::optional<Place> writer(Place place, Tensor tensor);

  /// That operation, if the tensor is its result and exists only to go from there to `place`: it is in the arena, and
  /// is touched by nothing else but earlier operations that add up to it.
  std::optional<Place> sole_source(Place place, Tensor tensor);

  /// Whether an operation between the two writes the tensor, or with `or_reads` touches it at all.
  static bool written_between(Place first, Place last, Tensor tensor, bool or_reads = false);

  /// Whether the tensor can become another name for `original` after `place`: neither is written while the other is
  /// still wanted.
  bool can_alias(Place place, Tensor tensor, Tensor original);

  void move(Place op, Place before) { ops_.splice(before, ops_, op); }
  Place begin() { return ops_.begin(); }
  Place insert(Place before, Op op) { return ops_.insert(before, std::move(op)); }
  void erase(Place place) { ops_.erase(place); }
  void rename(Tensor from, Tensor to);

  const TensorInfo& info(Tensor tensor) const { return program_.tensors.at(tensor.id); }
  Tensor add_tensor(Index rows, Index cols, DType dtype) { return program_.add_tensor(rows, cols, dtype); }

 private:
  Program& program_;
  std::list<Op> ops_;
};

}  // namespace convnet
