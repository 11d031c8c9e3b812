// The operations of a net that runs on several ranks.
#pragma once

#include "convnet/comm/process_group.h"
#include "convnet/ops/op.h"

namespace convnet::op {

/// All at once, with a peer for each tensor.
struct Exchange {
  static constexpr const char* kName = "exchange";

  ProcessGroup* world;
  std::vector<In> sent{};
  std::vector<int> receivers{};
  std::vector<Out> received{};
  std::vector<int> senders{};

  Operands operands() const { return {sent, received}; }
  void run(const Launch& on) const;
};

struct AllReduce {
  static constexpr const char* kName = "all_reduce";

  ProcessGroup* world;
  Ranks group;
  std::vector<InOut> tensors;

  Operands operands() const { return {tensors}; }
  void run(const Launch& on) const;
};

/// From a sum over ranks to their mean.
struct Divide {
  static constexpr const char* kName = "divide";

  InOut values;
  double divisor;

  Operands operands() const { return {values}; }
  void run(const Launch& on) const;
};

/// The pieces' columns, each from its place in `firsts` on. Together they cover y.
struct JoinColumns {
  static constexpr const char* kName = "join_columns";

  std::vector<In> pieces;
  std::vector<Index> firsts;
  Out y;

  Operands operands() const { return {pieces, y}; }
  void run(const Launch& on) const;
};

struct AddToColumns {
  static constexpr const char* kName = "add_to_columns";

  In piece;
  Index first;
  InOut y;

  Operands operands() const { return {piece, y}; }
  void run(const Launch& on) const;
};

}  // namespace convnet::op
