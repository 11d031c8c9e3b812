// An operand's type says what an operation does with the tensor. Fusion, the arena, the order across streams and the
// count of bytes moved are all worked out from that. An operand that is unset is left out.
#pragma once

#include "convnet/ops/steps.h"

namespace convnet {

enum class Access : std::uint8_t {
  kRead,
  kWrite,  // all of it
  kReadWrite,
  kPeek,  // a few bytes are read, such as the step counter or one rate
};

// NOLINTBEGIN(*-explicit-*): operands are made from plain tensors.
template <Access kAccess>
struct Operand : Tensor {
  Operand(Tensor tensor = {}) : Tensor(tensor) {}
};

using In = Operand<Access::kRead>;
using Out = Operand<Access::kWrite>;
using InOut = Operand<Access::kReadWrite>;
using Peek = Operand<Access::kPeek>;

/// It is overwritten, or added to.
struct Target : Tensor {
  Target(Tensor tensor = {}, bool adds = false) : Tensor(tensor), accumulate(adds) {}

  bool accumulate;
};

/// An input that can have a prologue.
struct Source : Tensor {
  Source(Tensor tensor = {}) : Tensor(tensor) {}

  Steps before;
};

/// A target that can have an epilogue, which comes after the accumulating.
struct Result : Target {
  Result(Target target = {}) : Target(target) {}
  Result(Tensor tensor, bool adds = false) : Target(tensor, adds) {}

  bool is_plain() const { return !accumulate && after.empty(); }

  Steps after;
};
// NOLINTEND(*-explicit-*)

struct Use {
  Tensor tensor;
  Access access;

  bool reads() const { return access != Access::kWrite; }
  bool writes() const { return access == Access::kWrite || access == Access::kReadWrite; }
};

/// All that an operation touches, its steps' operands included. It has at most one Source and one Result.
struct Operands {
  template <class... Each>
  Operands(const Each&... each) {  // NOLINT(*-explicit-*)
    (add(each), ...);
  }

  std::vector<Use> uses;
  const Source* source = nullptr;
  const Result* result = nullptr;

 private:
  template <Access kAccess>
  void add(const Operand<kAccess>& operand) {
    add(operand, kAccess);
  }

  template <class Each>
  void add(const std::vector<Each>& list) {
    for (const Each& each : list) add(each);
  }

  void add(Tensor tensor, Access access);
  void add(const Target& target);
  void add(const Source& input);
  void add(const Result& output);
  void add(const Step& each);
  void add(const Operands& group);
};

}  // namespace convnet
