// The kernels of conv1x1.h, on mma.sync.
#include "cudaconv/gpu/conv1x1_backward.cuh"
#include "cudaconv/gpu/conv1x1_forward.cuh"

namespace cudaconv::resident {
namespace {

namespace ptx = sm80::ptx;

// See gpu/resident_lines.cuh. Each product has ended when it returns.
struct Products {
  static __device__ void publish() {}
  static __device__ void begin() {}
  static __device__ void end() {}

  template <int kPending = 0>
  static __device__ void wait() {}

  static __device__ __forceinline__ void beside(const auto& fetch, const auto& multiply) {
    fetch();
    multiply();
  }

  template <class Registers>
  static __device__ void pin(Registers& /*registers*/) {}

  template <int kSlices, bool kAlongRows>
  static __device__ __forceinline__ void by_weights(float (&sums)[32], Address weights, Address lines) {
    const int first_row = threadIdx.x % kGroupThreads / kWarpSize * kWarpRows;
#pragma unroll 2
    for (int i = 0; i < kSlices; ++i) {
      std::uint32_t a[4];
      const int place = kAlongRows ? swizzled(16 * i + lane() / 16 * 8 + lane() % 8, first_row / 8 + lane() / 8 % 2)
                                   : i / 4 * kBoxBytes + swizzled(first_row + lane() % 16, i % 4 * 2 + lane() / 16);
      ptx::load_matrices<kAlongRows>(weights + place, a);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        multiply<true>(sums + 8 * j, a, lines + 16 * i * kLineBytes + swizzled(lane() % 16, 2 * j + lane() / 16));
    }
  }

  template <int kSums>
  static __device__ __forceinline__ void by_lines(float (&sums)[kSums], const Fragments& a, Address lines) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Address first = lines + swizzled(lane() / 16 * 8 + lane() % 8, 2 * i + lane() / 8 % 2);
#pragma unroll
      for (int j = 0; j < kSums / 8; ++j) multiply<false>(sums + 8 * j, a[i].word, first + 16 * j * kLineBytes);
    }
  }

 private:
  // By 16 columns.
  template <bool kTransposed>
  static __device__ __forceinline__ void multiply(float* sums, const std::uint32_t (&a)[4], Address row_of_b) {
    std::uint32_t b[4];
    ptx::load_matrices<kTransposed>(row_of_b, b);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* const own = sums + 4 * half;
      float block[4] = {own[0], own[1], own[2], own[3]};
      ptx::mma(block, a, b[2 * half], b[2 * half + 1]);
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = block[i];
    }
  }
};

}  // namespace

const Conv1x1Kernels* sm80_kernels() {
  static constexpr Conv1x1Kernels kKernels{forward<Products>, backward<Products>};
  return &kKernels;
}

}  // namespace cudaconv::resident
