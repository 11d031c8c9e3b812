// What is drawn for each case is worked out once, as a Cut. On the GPU a block does that for its cases, and then each
// thread takes eight of them through row after row: a warp's reads then lie in few lines, and so do its writes.
#include "cudaconv/gather.h"

#include "cudaconv/kernel/row_maker.h"
#include "cudaconv/sm90/boxes.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

template <class T>
struct Batch {
  T* data;
  Index stride;
  int rows, cases;
  int cols;  // that are written, since whole sectors are faster
};

template <class T>
void gather_on_cpu(const Gather& request, const Batch<T>& batch) {
  constexpr Index kRowsPerTask = 256;
  std::vector<Cut> cuts(nvmatrix::round_up(batch.cols, kCasesPerThread));
  for (int col = 0; col < std::ssize(cuts); ++col) {
    cuts[col] = cut_of(*request.source, request, std::min(col, batch.cases - 1));
  }
  nvmatrix::cpu::parallel_for(batch.rows, kRowsPerTask, [&](Index begin, Index end) {
    const RowMaker<T> maker(*request.source, request);
    for (int col = 0; col < batch.cols; col += kCasesPerThread) {
      for (Index row = begin; row < end; ++row) {
        maker.template make<false>(static_cast<int>(row), &cuts[col], 1, batch.data + row * batch.stride + col,
                                   batch.cols - col);
      }
    }
  });
}

#ifdef __CUDACC__
constexpr int kThreadsAcross = 4;
constexpr int kCasesPerBlock = kThreadsAcross * kCasesPerThread;

using BlockCuts = Cut[kCasesPerThread][kThreadsAcross];

template <bool kPlain, class T>
__device__ __forceinline__ void make_rows(const RowMaker<T>& maker, const BlockCuts& cuts, const Batch<T>& batch) {
  const int across = threadIdx.x;
  const int col = blockIdx.x * kCasesPerBlock + across * kCasesPerThread;
#pragma unroll 1
  for (Index row = blockIdx.y * blockDim.y + threadIdx.y; row < batch.rows && col < batch.cols;
       row += gridDim.y * blockDim.y) {
    maker.template make<kPlain>(static_cast<int>(row), &cuts[0][across], kThreadsAcross,
                                batch.data + row * batch.stride + col, batch.cols - col);
  }
}

template <class T>
__device__ __forceinline__ void make_runs(const RowMaker<T>& maker, const BlockCuts& cuts, const Batch<T>& batch) {
  const int col = blockIdx.x * kCasesPerBlock + threadIdx.x * kCasesPerThread;
#pragma unroll 1
  for (Index row = (blockIdx.y * blockDim.y + threadIdx.y) * kRunRows; row < batch.rows && col < batch.cols;
       row += gridDim.y * blockDim.y * kRunRows) {
    asm volatile("" ::: "memory");  // the cuts are read again, since to keep them would spill
    maker.make_run(static_cast<int>(row), &cuts[0][threadIdx.x], kThreadsAcross, batch.data + row * batch.stride + col,
                   batch.stride, batch.cols - col);
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 4) gather_kernel(const Gather request, const Batch<T> batch) {
  __shared__ BlockCuts cuts;
  await_earlier_kernels();
  if (const int i = threadIdx.y * blockDim.x + threadIdx.x; i < kCasesPerBlock) {
    const int col = smaller<int>(blockIdx.x * kCasesPerBlock + i, batch.cases - 1);
    cuts[i % kCasesPerThread][i / kCasesPerThread] = cut_of(*request.source, request, col);
  }
  const RowMaker<T> maker(*request.source, request);
  __syncthreads();
  if constexpr (std::is_same_v<T, nvmatrix::BFloat16>) {
    const bool keeps_threads_busy = batch.rows >= gridDim.y * blockDim.y * kRunRows;
    if (keeps_threads_busy && batch.rows % kRunRows == 0 && maker.has_runs()) return make_runs(maker, cuts, batch);
  }
  maker.is_plain() ? make_rows<true>(maker, cuts, batch) : make_rows<false>(maker, cuts, batch);
}

template <class T>
void gather_on_gpu(Context& context, const Gather& request, const Batch<T>& batch) {
  constexpr int kBlocksPerMultiprocessor = 4;
  const int across = nvmatrix::ceil_div(batch.cols, kCasesPerBlock);
  const int wanted = nvmatrix::gpu_info(context.device()).multiprocessors * kBlocksPerMultiprocessor;
  const unsigned threads_across =
      std::min<unsigned>(threads_for(nvmatrix::ceil_div(batch.cols, kCasesPerThread)), kThreadsAcross);
  const dim3 threads(threads_across, kBlockThreads / threads_across);
  const int down = std::min(nvmatrix::ceil_div(batch.rows, static_cast<int>(threads.y)), std::max(wanted / across, 1));
  start(context, gather_kernel<T>, {dim3(across, down), threads}, request, batch);
}
#endif

}  // namespace

void gather(Context& context, const Gather& request, const NVMatrix& batch) {
  nvmatrix::require(context, batch, batch.rows(), batch.cols(), batch.dtype(), "gather: the minibatch");
  if (batch.size() == 0) return;
  if (std::max(batch.rows(), batch.cols()) > kMaxRows) throw OperandError("gather: ", batch, " is too large");
  const auto run = [&]<class T>() {
    const Index padded = std::min(batch.stride(), nvmatrix::round_up(batch.cols(), sm90::kSectorCases));
    const Batch<T> target{batch.data<T>(), batch.stride(), static_cast<int>(batch.rows()),
                          static_cast<int>(batch.cols()),
                          static_cast<int>(batch.fills_its_rows() ? padded : batch.cols())};
#ifdef __CUDACC__
    if (context.on_gpu()) return gather_on_gpu(context, request, target);
#endif
    gather_on_cpu(request, target);
  };
  batch.dtype() == DType::kInt32 ? run.operator()<std::int32_t>() : nvmatrix::with_float_type(batch.dtype(), run);
}

}  // namespace cudaconv
