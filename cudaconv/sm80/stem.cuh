// The convolution in both kernels of a Stem. A block goes down one pooled column, for 16 cases and 64 filters, and
// keeps the input's rows in a ring. Each warp has the weights of 16 filters in registers. A window is never gathered:
// each lane names one of its lines to ldmatrix.
#pragma once

#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/estimates.h"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/gpu/stem_maths.cuh"
#include "cudaconv/sm80/engine.cuh"
#include "cudaconv/sm80/stem_window.h"
#include "cudaconv/stem.h"

namespace cudaconv::sm80::stem {

using namespace stem_maths;

/// Some pooled rows of a pooled column.
struct Piece {
  int first_pack, column, first_row, end_row;
};

struct Sweep {
  /// A block makes `outputs` of each of the convolution's rows, and a multiprocessor has `resident` blocks.
  Sweep(const Stem& stem, const NVMatrix& images, const NVMatrix& filters, int outputs, int resident)
      : g(stem.conv),
        pooled(stem.pool.output()),
        x(&images),
        weights(filters),
        cases(static_cast<int>(images.cols())),
        height(stem.conv.output.height),
        width(stem.conv.output.width),
        pooled_size(stem.pool.outputs),
        channels(stem.conv.input.channels),
        window_lines(stem.conv.kernel.x * stem.conv.input.channels),
        slabs(ceil_div(cases, kBlockCases)),
        columns(pooled_size.x) {
    const Ring ring(stem.conv, outputs);
    lines = static_cast<int>(ring.lines);
    row_bytes = static_cast<int>(ring.row_packs * kPackBytes);
    ring_bytes = static_cast<int>(ring.bytes());
    blocks = std::max(nvmatrix::gpu_info(images.device()).multiprocessors * resident / filter_tiles(), 1);
    const auto pieces_of = [&](int rows) {
      return Index{slabs.value()} * pooled_size.x * ceil_div(pooled_size.y, rows);
    };
    piece_rows = best_piece_rows(pooled_size.y, blocks, pieces_of);
    pieces = checked_count(pieces_of(piece_rows));
    blocks = std::min(blocks, pieces);
  }

  int filter_tiles() const { return ceil_div(g.group_filters, kBlockFilters); }
  Blocks grid() const { return {dim3(blocks, filter_tiles()), kThreads, ring_bytes}; }
  bool has_few_slices() const { return g.bank_rows <= kFewSlices * kSliceDepth; }

  /// Neighbouring blocks take neighbouring cases and columns, and so find each other's loads in the cache.
  template <class Visit>
  __device__ __forceinline__ void for_each_piece(const Visit& visit) const {
#pragma unroll 1
    for (int piece = blockIdx.x; piece < pieces; piece += gridDim.x) {
      const auto [outer, slab] = slabs.divide(piece);
      const auto [run, column] = columns.divide(outer);
      visit(
          Piece{slab * kBlockCases / kPackLanes, column, run * piece_rows, min((run + 1) * piece_rows, pooled_size.y)});
    }
  }

  /// A thread has sums of two filters.
  static __device__ int filter(int i) {
    return blockIdx.y * kBlockFilters + threadIdx.x / kWarpSize * 16 + threadIdx.x % kWarpSize / 4 + 8 * i;
  }
  __device__ bool has_filter(int i) const { return filter(i) < g.group_filters; }

  /// Channels are innermost in a window's depth.
  __device__ int weight_row(int depth) const {
    const auto [tap, channel] = channels.divide(depth);
    return g.bank.row(channel, 0, 0) + tap;
  }

  ConvGeometry g;
  ImageRows pooled;
  Rows x;
  Ref<BFloat16> weights;
  int cases, height, width;
  Extent pooled_size;
  Divisor channels, window_lines, slabs, columns;
  int lines, row_bytes, ring_bytes;
  int blocks, pieces, piece_rows;
};

/// Of one pixel: [pack][2 * i + k] is the thread's filter i, and case 2 (lane % 4) + k of the pack.
using Outputs = float[2][4];

/// The windows of a row's outputs, as they move down.
template <int kSlices>
class Windows {
 public:
  __device__ __forceinline__ explicit Windows(const Sweep& sweep) : sweep_(sweep) {
    extern __shared__ __align__(128) std::byte memory[];
    ring_ = static_cast<std::uint32_t>(__cvta_generic_to_shared(memory));
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      // The padding of the depth has weights of zero, and repeats a line that is read anyway.
      const auto [y, line] = sweep.window_lines.divide(min(slice * kSliceDepth + lane % 16, sweep.g.bank_rows - 1));
      offsets_[slice] = y * sweep.row_bytes + (lane / 16 * sweep.lines + line) * kPackBytes;
    }
  }

  __device__ ~Windows() { ptx::wait_for_copies<0>(); }

  /// The first output is (y, x).
  __device__ __forceinline__ void open(int first_pack, int y, int x) {
    const ConvGeometry& g = sweep_.g;
    const auto [across, channel] = sweep_.channels.divide(threadIdx.x / 2);
    const int left = g.left(x) + across, pack = first_pack + threadIdx.x % 2;
    const int bytes = (sweep_.cases - pack * kPackLanes) * int{sizeof(BFloat16)};
    bytes_ = g.input.contains(0, left) ? min(max(bytes, 0), kPackBytes) : 0;
    source_ = bytes_ > 0 ? sweep_.x.at(g.input.row(channel, 0, left), pack) : sweep_.x.data;
    next_y_ = g.top(y);
    next_ = top_;
    ptx::wait_for_copies<0>();
    __syncthreads();
    fetch(g.down.kernel);
    for (int ahead = 1; ahead < kRowsAhead; ++ahead) fetch(g.down.stride.value());
  }

  __device__ __forceinline__ void wait_for_row() {
    ptx::wait_for_copies<kRowsAhead - 1>();
    __syncthreads();  // also tells that everyone has left the row before
    fetch(sweep_.g.down.stride.value());
  }

  __device__ __forceinline__ void move_down() {
    const int step = sweep_.g.down.stride.value() * sweep_.row_bytes;
    top_ = wrapped(top_ + step);
#pragma unroll
    for (std::uint32_t& offset : offsets_) offset = wrapped(offset + step);
  }

  /// The quarters are (near depth, first pack), (far, first), (near, second) and (far, second).
  template <bool kTransposed>
  __device__ __forceinline__ void load(int output, int slice, std::uint32_t (&quarters)[4]) const {
    const int output_bytes = sweep_.g.across.stride.value() * sweep_.channels.value() * kPackBytes;
    ptx::load_matrices<kTransposed>(ring_ + output * output_bytes + offsets_[slice], quarters);
  }

 private:
  __device__ std::uint32_t wrapped(std::uint32_t offset) const { return min(offset, offset - sweep_.ring_bytes); }

  __device__ __forceinline__ void fetch(int rows) {
    const ImageRows& input = sweep_.g.input;
    const std::uint32_t place = ring_ + (threadIdx.x % 2 * sweep_.lines + threadIdx.x / 2) * kPackBytes;
#pragma unroll 1
    for (; rows > 0; --rows, ++next_y_, next_ = wrapped(next_ + sweep_.row_bytes)) {
      const bool exists = input.contains(next_y_, 0);
      if (threadIdx.x < 2 * sweep_.lines) {
        ptx::copy_async(place + next_, source_ + Index{exists ? input.row(0, next_y_, 0) : 0} * sweep_.x.packs,
                        exists ? bytes_ : 0);
      }
    }
    ptx::commit_copies();
  }

  const Sweep& sweep_;
  std::uint32_t ring_, offsets_[kSlices];
  std::uint32_t top_ = 0, next_ = 0;  // where the window's first row is, and where the next goes
  const Texel* source_;               // the thread's pack of the image's first row
  int bytes_, next_y_;
};

template <int kSlices>
class Filters {
 public:
  /// `signs` are flipped in the thread's two filters.
  __device__ __forceinline__ Filters(const Sweep& sweep, const Pair (&signs)[2]) {
#pragma unroll
    for (int k = 0; k < kSlices * 4; ++k) {
      const int depth = k / 2 * 8 + threadIdx.x % 4 * 2 + k % 2;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const bool exists = depth < sweep.g.bank_rows && sweep.has_filter(i);
        const Pair weight = exists ? sweep.weights.address(sweep.weight_row(depth), Sweep::filter(i))->bits : 0;
        Pair& pair = slices_[k / 4][k / 2 % 2 * 2 + i];
        pair = k % 2 == 0 ? weight ^ signs[i] : pair ^ weight << 16;
      }
    }
  }

  /// Adds to the outputs.
  template <int kOutputs>
  __device__ __forceinline__ void convolve(const Windows<kSlices>& windows, Outputs (&outputs)[kOutputs]) const {
#pragma unroll
    for (int k = 0; k < kSlices * kOutputs; ++k) {
      const int slice = k / kOutputs, x = k % kOutputs;
      std::uint32_t lines[4];
      windows.template load<true>(x, slice, lines);
      ptx::mma(outputs[x][0], slices_[slice], lines[0], lines[1]);
      ptx::mma(outputs[x][1], slices_[slice], lines[2], lines[3]);
    }
  }

 private:
  std::uint32_t slices_[kSlices][4];
};

}  // namespace cudaconv::sm80::stem
