// The register-tiled matrix product under all three simt passes.
//
// A block of 128 threads computes 64 x 128 sums in float, 8 x 8 in each thread, 16 deep at a step. While one step is
// multiplied from shared memory, the next is fetched into registers, 16 bytes at a time. A pass supplies the fetches.
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/cuda/check.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv::simt {

inline constexpr int kThreads = 128;
inline constexpr int kBlocksPerMultiprocessor = 3;
inline constexpr int kTileRows = 64;
inline constexpr int kTileCols = 128;
inline constexpr int kDepth = 16;
inline constexpr int kPerThread = 8;

using Sums = float[kPerThread][kPerThread];

/// A thread's rows are adjacent. Its columns are two runs of four, half a tile apart, so that a warp's reads from
/// shared memory have no bank conflicts.
__device__ inline int thread_row(int i) { return threadIdx.x / 16 * kPerThread + i; }
__device__ inline int thread_col(int j) { return j / 4 * (kTileCols / 2) + threadIdx.x % 16 * 4 + j % 4; }

/// The lanes of a pack that count; the others are taken as zero, whatever they hold.
struct LaneRange {
  int begin, end;
};

/// An operand whose packs run along the tile's side: a thread fetches the same pack at several depths.
template <class T, int kSide>
struct AlongSide {
  static constexpr int kPacks = kSide / kLanes<T>;
  static constexpr int kFetches = kDepth * kPacks / kThreads;

  static __device__ int pack() { return threadIdx.x % kPacks; }
  static __device__ int line(int fetch) { return threadIdx.x / kPacks + fetch * (kThreads / kPacks); }

  static __device__ void stash(float (*shared)[kSide + 4], int fetch, const Pack<T>& values, LaneRange /*lanes*/) {
#pragma unroll
    for (int run = 0; run < kLanes<T> / 4; ++run) {
      // Among the columns, a bfloat16 pack is split so that one thread sums all its lanes.
      const int place = kSide == kTileCols ? run * (kSide / 2) + pack() * 4 : pack() * kLanes<T> + run * 4;
      *reinterpret_cast<float4*>(&shared[line(fetch)][place]) =
          make_float4(values[4 * run], values[4 * run + 1], values[4 * run + 2], values[4 * run + 3]);
    }
  }
};

/// An operand whose packs run along the depth: a thread fetches the same pack of several rows or columns.
template <class T, int kSide>
struct AlongDepth {
  static constexpr int kPacks = kDepth / kLanes<T>;
  static constexpr int kFetches = kSide * kPacks / kThreads;

  static __device__ int pack() { return threadIdx.x % kPacks; }
  static __device__ int line(int fetch) { return threadIdx.x / kPacks + fetch * (kThreads / kPacks); }

  static __device__ void stash(float (*shared)[kSide + 4], int fetch, const Pack<T>& values, LaneRange lanes) {
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) {
      shared[pack() * kLanes<T> + i][line(fetch)] = i >= lanes.begin && i < lanes.end ? values[i] : 0.0F;
    }
  }
};

/// What a thread has fetched for one step.
template <class A, class B>
struct Fetched {
  Texel a[A::kFetches];
  Texel b[B::kFetches];
  LaneRange lanes;
};

__device__ inline void read_run(const float* shared, float* values) {
  const float4 run = *reinterpret_cast<const float4*>(shared);
  values[0] = run.x;
  values[1] = run.y;
  values[2] = run.z;
  values[3] = run.w;
}

/// Adds `steps` steps to `sums`. fetch(step) returns a Fetched<A, B>.
template <class T, class A, class B, class Fetch>
__device__ __forceinline__ void tile_product(int steps, const Fetch& fetch, Sums& sums) {
  __shared__ __align__(16) float shared_a[2][kDepth][kTileRows + 4];
  __shared__ __align__(16) float shared_b[2][kDepth][kTileCols + 4];
  Fetched<A, B> next{};
  if (steps > 0) next = fetch(0);
  for (int step = 0; step < steps; ++step) {
    const int buffer = step % 2;
#pragma unroll
    for (int i = 0; i < A::kFetches; ++i) A::stash(shared_a[buffer], i, widen<T>(next.a[i]), next.lanes);
#pragma unroll
    for (int i = 0; i < B::kFetches; ++i) B::stash(shared_b[buffer], i, widen<T>(next.b[i]), next.lanes);
    __syncthreads();  // also tells that everyone has finished with the other buffer
    if (step + 1 < steps) next = fetch(step + 1);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      float a[kPerThread];
      float b[kPerThread];
#pragma unroll
      for (int i = 0; i < kPerThread; i += 4) {
        read_run(&shared_a[buffer][k][thread_row(i)], a + i);
        read_run(&shared_b[buffer][k][thread_col(i)], b + i);
      }
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
#pragma unroll
        for (int j = 0; j < kPerThread; ++j) sums[i][j] = fmaf(a[i], b[j], sums[i][j]);
      }
    }
  }
}

/// Calls store(pack of the tile, row of the tile, values) for each pack of a thread's sums, where the columns came
/// from an AlongSide operand.
template <class T, class Store>
__device__ __forceinline__ void for_each_pack(const Sums& sums, const Store& store) {
#pragma unroll
  for (int first = 0; first < kPerThread; first += kLanes<T>) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      Pack<T> values;
#pragma unroll
      for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = sums[i][first + lane];
      store(thread_col(first) / 4, thread_row(i), values);
    }
  }
}

/// Calls body.operator()<T>(a reader for each operand) in float32 or bfloat16, and checks the launch that it made.
template <class Body>
void launch_with_readers(Context& context, const NVMatrix& first, const NVMatrix& second, const Body& body) {
  with_float_type(first.dtype(), [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      with_readers(context, [&](auto a, auto b) { body.template operator()<T>(a, b); }, first, second);
      nvmatrix::gpu::check(cudaGetLastError(), "launching a simt convolution");
    }
  });
}

}  // namespace cudaconv::simt
