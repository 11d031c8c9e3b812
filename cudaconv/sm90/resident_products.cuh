// The Products of gpu/resident_lines.cuh, on wgmma.
#pragma once

#include "cudaconv/gpu/resident_lines.cuh"
#include "cudaconv/sm90/ptx/wgmma.cuh"

namespace cudaconv::resident {

struct WgmmaProducts {
  static constexpr int kSliceLines = 16;

  static __device__ void publish() { sm90::ptx::fence_async_proxy(); }
  static __device__ void begin() { sm90::ptx::wgmma_fence(); }
  static __device__ void end() { sm90::ptx::wgmma_commit(); }

  template <int kPending = 0>
  static __device__ void wait() {
    sm90::ptx::wgmma_wait<kPending>();
  }

  static __device__ __forceinline__ void beside(const auto& fetch, const auto& multiply) {
    multiply();
    fetch();
  }

  template <class Registers>
  static __device__ void pin(Registers& registers) {
    sm90::ptx::pin(registers);
  }

  template <int kSlices, bool kAlongRows>
  static __device__ __forceinline__ void by_weights(float (&sums)[32], Address weights, Address lines) {
    const std::uint64_t a = operand(weights), b = operand(lines);
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      const int slice = kAlongRows ? i * kSliceLines * kLineBytes : i / 4 * kBoxBytes + i % 4 * kLineBytes / 4;
      sm90::ptx::wgmma<kAlongRows, true>(sums, sm90::ptx::operand_after(a, slice),
                                         sm90::ptx::operand_after(b, i * kSliceLines * kLineBytes));
    }
  }

  template <int kSums>
  static __device__ __forceinline__ void by_lines(float (&sums)[kSums], const Fragments& a, Address lines) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sm90::ptx::wgmma_from_registers<false>(sums, a[i], sm90::ptx::operand_after(operand(lines), i * kLineBytes / 4));
  }

 private:
  // No side is longer than a line.
  static __device__ std::uint64_t operand(Address lines) {
    return sm90::ptx::operand_after(sm90::ptx::operand_layout(kLineBytes, nvmatrix::kTexelBytes), lines);
  }
};

}  // namespace cudaconv::resident
