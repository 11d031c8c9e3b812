// Kernels that every GPU runs must fit in the shared memory of the oldest.
#include <gtest/gtest.h>

#include <algorithm>

#include "cudaconv/cross_map_norm.h"
#include "tests/mock_cuda/mock.h"

namespace cudaconv {
namespace {

TEST(SharedMemory, OfAPooledNormFitsTheGpu) {
  const auto& compiled = nvmatrix::cuda_status().architectures;
  if (std::ranges::count(compiled, 90, &nvmatrix::Architecture::capability) == 0)
    GTEST_SKIP() << "the mock GPUs have capability 9.0";
  const auto bytes_on = [](int gpu, int channels) {
    Context context(nvmatrix::Device::gpu(gpu));
    const CrossMapNorm norm{.image = {channels, 5, 5}, .size = 17, .scale = 0.5, .power = 0.75};
    const PoolShape pool{PoolKind::kMax, norm.image, {2, 2}, {3, 3}, {2, 2}};
    const NVMatrix x(norm.image.size(), 64, DType::kBFloat16, context.device());
    const NVMatrix y(pool.output().size(), 64, DType::kBFloat16, context.device());
    norm_pool_forward(context, norm, pool, x, y, nullptr);
    return mock::last_shared_bytes();
  };
  for (const int channels : {96, 128, 192, 256, 512}) {
    EXPECT_GT(bytes_on(1, channels), mock::kLeastSharedBytes) << channels << " channels";
    EXPECT_LE(bytes_on(0, channels), mock::kLeastSharedBytes) << channels << " channels";
  }
}

}  // namespace
}  // namespace cudaconv
