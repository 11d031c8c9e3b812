// Questions about a program's data flow, and changes to it, for the rules of fusion. Tensors are compared by where
// they lie, so a view meets whatever overlaps it.
#pragma once

#include <list>
#include <optional>

#include "convnet/ops/op.h"

namespace convnet {

class Rewriter {
 public:
  /// An operation in its place. It stays valid until it is erased.
  struct Entry : Op {
    double order = 0;
    bool is_erased = false;
  };
  using Position = std::list<Entry>::iterator;

  /// Takes the program's operations, until finish() gives them back.
  Rewriter(Program& program, Backend backend);
  void finish();

  /// Calls visit(position) for each operation in turn, those that it adds or moves further on included.
  template <class Visit>
  void sweep(const Visit& visit) {
    for (cursor_ = ops_.begin(); cursor_ != ops_.end();) visit(cursor_++);
  }

  Backend backend() const { return backend_; }
  bool has_tensor_cores() const { return backend_ == Backend::kSm80 || backend_ == Backend::kSm90; }
  Tensors& tensors() { return program_.tensors; }
  Position begin() { return ops_.begin(); }
  Position end() { return ops_.end(); }

  /// The last operation before `op` that writes any of the tensor.
  std::optional<Position> writer(Position op, Tensor tensor) const;

  /// That operation, if it writes just this tensor, in the arena, and after it nothing touches it but one read by `op`.
  std::optional<Position> sole_source(Position op, Tensor tensor) const;

  /// The operations after `op` that touch any of the tensor, in order.
  std::vector<Position> users_after(Position op, Tensor tensor) const;

  /// The first that does so anywhere.
  std::optional<Position> first_user(Tensor tensor) const;

  // These leave out both ends. `last` may be end().
  bool is_written_between(Position first, Position last, Tensor tensor) const;
  bool is_touched_between(Position first, Position last, Tensor tensor) const;

  /// Whether these uses would do the same anywhere between the two operations.
  bool is_free_between(Position first, Position last, const Operands& operands) const;

  /// Whether two tensors that are equal at `op` can share their memory after it: neither is written while the other
  /// is still wanted.
  bool can_share(Position op, Tensor a, Tensor b) const;

  /// It keeps the label and the stream.
  void replace(Position op, Op value);

  Position insert(Position before, Op value, std::string label, Stream stream);
  void move(Position op, Position before);
  void erase(Position op);

  /// As Tensors::nest(), which must not be called while a Rewriter is at work.
  void nest(Tensor root, Tensor parent, Index first_row);

 private:
  struct Touch {
    Position op;
    Use use;
  };

  std::vector<Touch> touches(Tensor tensor) const;
  std::vector<Touch> touches_between(Position first, Position last, Tensor tensor) const;
  std::vector<Touch>& list_of(Tensor tensor);
  void enter(Position op);
  void withdraw(Position op);
  void number(Position op);

  Program& program_;
  Backend backend_;
  std::list<Entry> ops_, erased_;
  Position cursor_;
  std::vector<std::vector<Touch>> touches_;  // by root, in no order
};

}  // namespace convnet
