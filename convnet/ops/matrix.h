// Operations on whole matrices, which know nothing of images.
#pragma once

#include "convnet/ops/op.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/gemm.h"

namespace convnet::op {

/// c (+)= a * b, through cuBLAS. With several parts, each is a run of rows in all three matrices.
struct Gemm {
  static constexpr const char* kName = "gemm";
  static constexpr bool kUsesBlas = true;

  In a, b;
  Target c;
  bool transpose_a = false;  // c may then have rows for a's padding too
  bool transpose_b = false;
  int parts = 1;

  Operands operands() const { return {a, b, c}; }
  double flops(const Tensors& tensors) const;
  void run(const Launch& on) const;
};

/// Each value of `sums` takes an equal run of x's rows.
struct SumRows {
  static constexpr const char* kName = "sum_rows";

  In x;
  Target sums;

  Operands operands() const { return {x, sums}; }
  void run(const Launch& on) const;
};

struct Binary {
  static constexpr const char* kName = "binary";

  nvmatrix::Binary function;
  In a, b;
  Out y;

  Operands operands() const { return {a, b, y}; }
  void run(const Launch& on) const { apply(on.context, function, on[a], on[b], on[y]); }
};

struct Zero {
  static constexpr const char* kName = "zero";

  Out y;

  Operands operands() const { return {y}; }
  void run(const Launch& on) const { nvmatrix::fill(on.context, on[y], 0); }
};

/// As many columns as y has, in its type.
struct TakeColumns {
  static constexpr const char* kName = "take_columns";

  In x;
  Index first;
  Out y;

  Operands operands() const { return {x, y}; }
  void run(const Launch& on) const;
};

/// The parts' rows, one after another.
struct Concat {
  static constexpr const char* kName = "concat";

  std::vector<In> parts;
  Out y;

  Operands operands() const { return {parts, y}; }
  void run(const Launch& on) const;
};

struct Transpose {
  static constexpr const char* kName = "transpose";

  In x;
  Out y;

  Operands operands() const { return {x, y}; }
  void run(const Launch& on) const;
};

}  // namespace convnet::op
