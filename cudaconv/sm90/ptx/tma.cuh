// The tensor memory accelerator: one thread copies a whole box between global and shared memory.
#pragma once

#include <cuda.h>

#include "cudaconv/sm90/ptx/mbarrier.cuh"

namespace cudaconv::sm90::ptx {

/// The box's corner is given innermost first, and may lie outside the tensor: what is outside arrives as zeros.
/// The whole box's bytes are counted on `barrier` either way.
__device__ inline void load_box(SharedAddress target, const CUtensorMap& map, SharedAddress barrier, int c0, int c1,
                                int c2, int c3, int c4) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], "
      "[%2];" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4)
      : "memory");
}

/// What lies past the tensor's ends is left out, but a line that ends inside 16 bytes is stored up to their end.
__device__ inline void store_box(const CUtensorMap& map, SharedAddress source, int c0, int c1, int c2, int c3, int c4) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
               "r"(source), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4)
               : "memory");
}

/// Ends a group of the caller's stores, which may be empty.
__device__ inline void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// After this, the sources of all the caller's groups but the last `pending` may be written again.
__device__ inline void wait_until_stores_have_read(int pending = 0) {
  switch (pending) {
    case 0: asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); break;
    case 1: asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory"); break;
    case 2: asm volatile("cp.async.bulk.wait_group.read 2;" ::: "memory"); break;
    default: asm volatile("cp.async.bulk.wait_group.read 3;" ::: "memory");
  }
}

__device__ inline void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// True in one thread of a converged warp. Unlike a test of the lane, it tells the compiler that one thread runs.
__device__ inline bool elect_one() {
  int chosen = 0;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.b32 %0, 1, 0, chosen; }" : "=r"(chosen));
  return chosen != 0;
}

}  // namespace cudaconv::sm90::ptx
