// A job of channel_job.h whose channels are so small that a block, or from capability 9.0 on a cluster, holds one in
// its registers. No block waits for one outside its cluster, so the kernel starts early and shares the GPU with others.
#pragma once

#include "cudaconv/gpu/cluster.cuh"
#include "cudaconv/kernel/channel_job.h"

namespace cudaconv::in_registers {

inline constexpr int kPacks = 4;  // of a thread
inline constexpr int kUsualThreads = 256;
inline constexpr int kMostThreads = 768;
inline constexpr int kMostInACluster = 8;
inline constexpr int kMostThreadsInAFullCluster = 512;  // two blocks must fit, or nothing loads while one waits
inline constexpr int kMostWarps = kMostInACluster * kMostThreads / kWarpSize;

__device__ inline Sums<float> over_warp(Sums<float> sums) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    sums = sums + Sums<float>{__shfl_xor_sync(~0U, sums.first, distance), __shfl_xor_sync(~0U, sums.second, distance)};
  return sums;
}

// Each warp leaves its sums in its block's memory, and then reads those of all. It has then arrived once more.
__device__ inline Sums<float> over_cluster(Sums<float> sums, int blocks, const Divisor& block_warps) {
  __shared__ Sums<float> of_warp[kMostThreads / kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  sums = over_warp(sums);
  if (lane == 0) of_warp[threadIdx.x / kWarpSize] = sums;
  if (blocks == 1) {
    __syncthreads();
    return over_warp(lane < block_warps.value() ? of_warp[lane] : Sums<float>{});
  }
  cluster::publish_shared_memory();
  cluster::wait();
  float theirs[kMostWarps / kWarpSize][2] = {};
#pragma unroll
  for (int i = 0; i < kMostWarps / kWarpSize; ++i) {
    const auto [block, warp] = block_warps.divide(i * kWarpSize + lane);
    if (block < blocks)
      cluster::load(static_cast<std::uint32_t>(__cvta_generic_to_shared(of_warp + warp)), block, theirs[i]);
  }
  sums = {};
#pragma unroll
  for (const auto& each : theirs) sums = sums + Sums<float>{each[0], each[1]};
  sums = over_warp(sums);
  cluster::arrive();
  return sums;
}

// The bound leaves a thread 64 registers.
template <class Job>
__global__ void __launch_bounds__(2 * kMostThreadsInAFullCluster, 1)
    kernel(const ChannelPacks packs, const Divisor blocks, const Divisor block_warps, const Job job) {
  const auto [c, block] = blocks.divide(blockIdx.x);
  const int first = block * blockDim.x + threadIdx.x, step = blocks.value() * blockDim.x;
  const auto for_each_pack = [&, c = c](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (first + i * step < packs.count) visit(i, packs.texel(c, first + i * step));
    }
  };
  await_earlier_kernels();
  Held held[kPacks] = {};
  decltype(job.early(0)) early[kPacks] = {};
  for_each_pack([&](int i, Index texel) {
    held[i] = load_held(job, texel);
    early[i] = job.early(texel);
  });
  auto channel = job.channel(c);
  Sums<float> sums{};
  for_each_pack([&](int i, Index /*texel*/) {
    job.prepare(channel, held[i], early[i]);
    job.add(channel, held[i], first + i * step, sums);
  });
  decltype(job.late(0)) late[kPacks] = {};
  for_each_pack([&](int i, Index texel) { late[i] = job.late(texel); });
  job.finish(c, over_cluster(sums, blocks.value(), block_warps), channel, first == 0);
  if (job.stores()) {
    for_each_pack([&](int i, Index texel) { job.store(channel, held[i], late[i], first + i * step, texel); });
  }
  if (blocks.value() > 1) cluster::wait();  // its memory must last until the others have read it
}

/// Returns whether the channels were small enough.
template <class Job>
bool run(Context& context, const ChannelPacks& packs, const Job& job) {
  const int most_blocks = prepare(context, kernel<Job>, 0) >= cluster::kFirstCapability ? kMostInACluster : 1;
  if (packs.count > (most_blocks > 1 ? most_blocks * kMostThreadsInAFullCluster : kMostThreads) * kPacks) return false;
  const int blocks = std::min(ceil_div(packs.count, kPacks * kUsualThreads), most_blocks);
  // While the GPU has room, more threads finish sooner.
  const Index room = Index{nvmatrix::gpu_info(context.device()).multiprocessors} * kMostThreads;
  const auto each = static_cast<int>(std::min<Index>(ceil_div(packs.texel(packs.channels, 0), room), kPacks));
  const int threads = std::min(round_up(ceil_div(packs.count, blocks * each), kWarpSize), kMostThreads);
  start(context, kernel<Job>,
        {.count = static_cast<unsigned>(checked_count(Index{packs.channels} * blocks)),
         .threads = static_cast<unsigned>(threads),
         .cluster = blocks},
        packs, Divisor(blocks), Divisor(threads / kWarpSize), job);
  return true;
}

}  // namespace cudaconv::in_registers
