#include "cudaconv/gpu/banks.h"

#include <bit>

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv {
namespace {

constexpr int kThreads = 256;
constexpr int kPartsPerThread = 6;
constexpr int kMostThreadsPerPack = 32;

// The sum of several dense matrices. One can be tiny and the terms many, so `sharers` threads take each pack.
struct Sum {
  Sum(const NVMatrix& result, bool accumulate, const void* memory, int term_count)
      : terms(static_cast<const float4*>(memory)),
        count(term_count),
        row_packs(static_cast<int>(pack_count(result))),
        packs(count == 0 ? 0 : checked_count(result.rows() * row_packs.value())),
        sharers(
            static_cast<int>(std::bit_ceil<unsigned>(std::min(ceil_div(count, kPartsPerThread), kMostThreadsPerPack)))),
        blocks(ceil_div(packs, kThreads / sharers)),
        sink({result, {.accumulate = accumulate}}) {}

  const float4* terms;
  int count;
  Divisor row_packs;
  int packs, sharers, blocks;
  Sink<float> sink;
};

__device__ __forceinline__ void add_up(const Sum& job, int block, float4* shares) {
  const auto add = [](float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); };
  const int block_packs = kThreads / job.sharers;
  const int share = threadIdx.x / block_packs;
  const int pack = block * block_packs + threadIdx.x % block_packs;
  float4 sum{};
  await_earlier_kernels();
  for (int first = share; pack < job.packs && first < job.count; first += kPartsPerThread * job.sharers) {
    float4 terms[kPartsPerThread];
#pragma unroll
    for (int i = 0; i < kPartsPerThread; ++i) {
      const Index term = first + i * job.sharers;
      terms[i] = term < job.count ? job.terms[term * job.packs + pack] : float4{};
    }
    for (const float4 term : terms) sum = add(sum, term);
  }
  shares[threadIdx.x] = sum;
  __syncthreads();
  if (share > 0 || pack >= job.packs) return;
  for (int other = 1; other < job.sharers; ++other) sum = add(sum, shares[other * block_packs + threadIdx.x]);
  const auto [row, column] = job.row_packs.divide(pack);
  job.sink.store(row, column, {{sum.x, sum.y, sum.z, sum.w}});
}

__global__ void __launch_bounds__(kThreads) add_banks(const Sum biases, const Sum weights) {
  __shared__ float4 shares[kThreads];
  const int block = blockIdx.x;
  block < biases.blocks ? add_up(biases, block, shares) : add_up(weights, block - biases.blocks, shares);
}

}  // namespace

void with_banks(const ConvCall& call, int parts, const ParameterGrads& grads,
                const std::function<void(const Banks&)>& fill) {
  const NVMatrix& dw = grads.weights;
  const NVMatrix* db = grads.biases;
  const Index rows = call.shape.bank_rows();
  const int weight_terms = call.shape.local || parts == 1 ? 0 : parts;
  const int bias_terms = call.shape.local || db == nullptr ? 0 : parts * grads.bias_shares;
  const NVMatrix terms = scratch_matrix(call.context, weight_terms * rows + bias_terms, dw.cols(), dw.dtype());
  float* const bias_rows = terms.data<float>() + weight_terms * rows * terms.stride();
  const NVMatrix& weight_rows = weight_terms > 0 ? terms : dw;
  Banks banks{weight_rows.data<float>(), weight_rows.stride(), rows * weight_rows.stride(),
              weight_terms == 0 && grads.accumulate};
  if (db != nullptr) {
    banks.biases = bias_terms > 0 ? bias_rows : db->data<float>();
    banks.bias_shares = bias_terms > 0 ? grads.bias_shares : 1;
    banks.bias_stride = bias_terms > 0 ? 1 : parts;
    banks.bias_part_stride = bias_terms > 0 ? terms.stride() : 1;
    banks.accumulate_biases = bias_terms == 0 && grads.accumulate;
  }
  fill(banks);
  if (terms.rows() == 0) return;
  const Sum biases(db != nullptr ? *db : dw, grads.accumulate, bias_rows, bias_terms);
  const Sum weights(dw, grads.accumulate, terms.bytes(), weight_terms);
  start(call.context, add_banks, {static_cast<unsigned>(biases.blocks + weights.blocks), kThreads}, biases, weights);
}

}  // namespace cudaconv
