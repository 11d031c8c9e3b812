// What carries matrices between ranks: NCCL between GPUs, and MPI between CPUs.
#pragma once

#include <functional>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

/// In rising order.
using Ranks = std::vector<int>;

/// Ranks make matching calls in the same order. On a GPU a call is queued on the context's stream, and can be captured.
/// A matrix travels with its padding, so it must be dense or own its padding.
class Transport {
 public:
  struct Transfer {
    int peer;
    const NVMatrix* matrix;
    bool sends;
  };

  virtual ~Transport() = default;

  /// Every rank calls it, member or not, before sum() is used on these ranks.
  virtual void add_group(const Ranks& group) = 0;

  /// In place, of float32 or float64. All of the group get the same bits.
  virtual void sum(Context& context, const Ranks& group, const std::vector<const NVMatrix*>& matrices) = 0;

  virtual void broadcast(Context& context, int root, const NVMatrix& matrix) = 0;

  /// All at once, with at most one transfer in each direction for each peer.
  virtual void exchange(Context& context, const std::vector<Transfer>& transfers) = 0;

  /// From any thread: makes every wait end, with whatever is in the matrices.
  virtual void abandon() = 0;

  /// All ranks call it last.
  virtual void leave() = 0;

  static Index elements(const NVMatrix& matrix) {
    return matrix.is_dense() ? matrix.size() : matrix.rows() * matrix.stride();
  }
  static Index bytes(const NVMatrix& matrix) { return elements(matrix) * size_of(matrix.dtype()); }
};

/// How ranks reach each other without their transport, to start it and when it is stuck. Each launcher offers one.
struct RendezvousStore {
  /// Each rank passes as many bytes, and gets rank 0's.
  std::function<std::string(const std::string& bytes)> share;

  /// Says that this rank is waiting for others, and lists all that have said so.
  std::function<void()> announce;
  std::function<Ranks()> announced;
};

using Board = RendezvousStore;  // its earlier name

}  // namespace convnet
