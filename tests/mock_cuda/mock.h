// Stands in for CUDA, cuBLAS and NCCL on a machine of two GPUs, to see under which current GPU the host code calls
// them. Memory is the host's, and no kernel runs.
#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>

namespace mock {

inline constexpr int kNoGpu = -1;

/// The most shared memory of a block on the first GPU, as on the oldest cards.
inline constexpr int kLeastSharedBytes = 48 << 10;

/// What the calling thread's last launch asked for.
int& last_shared_bytes();

/// Of the calling thread.
int& current_gpu();

/// The functions that were called, by the GPU that was current. It starts anew.
std::map<int, std::set<std::string>> take_calls();

/// As with communicators that do not block, work ends only when its state is asked for.
struct Nccl {
  std::atomic<int> busy_polls = 0;
  std::atomic<bool> is_stuck = false;
  std::atomic<int> aborts = 0;
  std::atomic<int> calls_after_abort = 0;
};
Nccl& nccl();

}  // namespace mock
