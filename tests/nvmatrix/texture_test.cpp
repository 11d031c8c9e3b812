#include <algorithm>

#include "tests/support/grid.h"

namespace nvmatrix {
namespace {

// Hands out 0, 1, 2... and records each call.
class FakeTextures final : public TextureApi {
 public:
  TextureLimits limits(Device /*device*/) override { return device_limits; }

  std::optional<TextureHandle> create(Device /*device*/, const void* data, Index bytes) override {
    created.emplace_back(data, bytes);
    return fails ? std::nullopt : std::optional<TextureHandle>(created.size() - 1);
  }

  void destroy(Device /*device*/, TextureHandle handle) noexcept override { destroyed.push_back(handle); }

  TextureLimits device_limits{.max_texels = 1000, .alignment = 512};
  bool fails = false;
  std::vector<std::pair<const void*, Index>> created;
  std::vector<TextureHandle> destroyed;
};

using Handles = std::vector<TextureHandle>;

TEST(TextureCache, AcceptsCachesAndDestroysHandleZero) {
  FakeTextures api;
  {
    const NVMatrix matrix(3, 8);
    EXPECT_TRUE(api.created.empty());
    for (int use = 0; use < 3; ++use) EXPECT_EQ(matrix.texture(api), TextureHandle{0});
    EXPECT_EQ(api.created.size(), 1);
    EXPECT_TRUE(api.destroyed.empty());
  }
  EXPECT_EQ(api.destroyed, Handles{0});
}

TEST(TextureCache, SpansThePaddedRows) {
  FakeTextures api;
  const NVMatrix matrix(3, 5);
  ASSERT_TRUE(matrix.texture(api));
  EXPECT_EQ(api.created.at(0).first, matrix.bytes());
  EXPECT_EQ(api.created.at(0).second, 3 * 8 * 4);
}

TEST(TextureCache, IsRebuiltAfterAResize) {
  FakeTextures api;
  NVMatrix matrix(3, 8);
  ASSERT_TRUE(matrix.texture(api));
  matrix.resize(3, 8);
  EXPECT_EQ(matrix.texture(api), TextureHandle{0});
  matrix.resize(5, 8);
  EXPECT_EQ(api.destroyed, Handles{0});
  EXPECT_EQ(matrix.texture(api), TextureHandle{1});
  EXPECT_EQ(api.created.at(1).first, matrix.bytes());
  EXPECT_EQ(api.created.at(1).second, 5 * 8 * 4);
}

TEST(TextureCache, SurvivesMovesAndGoesWithTheStorageItReplaces) {
  FakeTextures api;
  {
    NVMatrix first(3, 8);
    NVMatrix other(2, 8);
    ASSERT_TRUE(first.texture(api) && other.texture(api));
    NVMatrix moved(std::move(first));
    EXPECT_EQ(moved.texture(api), TextureHandle{0});
    EXPECT_TRUE(api.destroyed.empty());
    other = std::move(moved);
    EXPECT_EQ(api.destroyed, Handles{1});
    EXPECT_EQ(other.texture(api), TextureHandle{0});
  }
  EXPECT_EQ(api.created.size(), 2);
  EXPECT_EQ(api.destroyed, (Handles{1, 0}));
}

TEST(TextureCache, AViewHasItsOwn) {
  FakeTextures api;
  const NVMatrix matrix(32, 8);
  ASSERT_TRUE(matrix.texture(api));
  EXPECT_EQ(matrix.slice_rows(16, 32).texture(api), TextureHandle{1});
  EXPECT_EQ(api.destroyed, Handles{1});
}

TEST(TextureCache, DeclinesPastTheLimitAndWhenMisaligned) {
  FakeTextures api;
  EXPECT_FALSE(NVMatrix(1001, 4).texture(api));
  EXPECT_FALSE(NVMatrix(8, 8).slice_rows(1, 8).texture(api));
  EXPECT_FALSE(NVMatrix(8, 8).reshape(64, 1).texture(api));
  EXPECT_FALSE(NVMatrix().texture(api));
  EXPECT_TRUE(api.created.empty());
  EXPECT_TRUE(NVMatrix(1000, 4).texture(api));
}

TEST(TextureCache, RemembersAFailureAndDestroysNothing) {
  FakeTextures api;
  api.fails = true;
  {
    const NVMatrix matrix(3, 8);
    EXPECT_FALSE(matrix.texture(api));
    EXPECT_FALSE(matrix.texture(api));
  }
  EXPECT_EQ(api.created.size(), 1);
  EXPECT_TRUE(api.destroyed.empty());
}

TEST(TextureCache, TheCpuHasNone) { EXPECT_FALSE(NVMatrix(4, 4).texture()); }

TEST(TextureCache, TheGpuMakesOneUpToItsOwnLimit) {
  NEEDS_GPU();
  const Index limit = gpu_info(Device::gpu(0)).max_texels;
  const NVMatrix matrix(limit + 1, 4, DType::kFloat32, Device::gpu(0));
  EXPECT_FALSE(matrix.texture());
  const NVMatrix largest = matrix.slice_rows(0, limit);
  ASSERT_TRUE(largest.texture());
  EXPECT_EQ(largest.texture(), largest.texture());
}

}  // namespace
}  // namespace nvmatrix
