// Loops that the compiler vectorises, for AVX2 where the processor has it. Products and sums are not fused, so the bits
// are those of the plain loop.
#pragma once

namespace cudaconv {

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2"), gnu::flatten]] auto with_avx2(const Body& body) {
  return body();
}
#endif

template <class Body>
auto with_wide_vectors(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return with_avx2(body);
#endif
  return body();
}

}  // namespace cudaconv
