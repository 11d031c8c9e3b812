// Moving registers between the warpgroups of a block. All four warps of a warpgroup make each call together.
#pragma once

namespace cudaconv::sm90::ptx {

template <int kCount>
__device__ inline void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// Waits until other warpgroups have given up enough.
template <int kCount>
__device__ inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace cudaconv::sm90::ptx
