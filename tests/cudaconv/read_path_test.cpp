// The texture path and the restrict path give the same bits, and the fallback from one to the other really happens.
#include "cudaconv/conv.h"
#include "cudaconv/pool.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/random.h"
#include "nvmatrix/reduce.h"
#include "tests/support/grid.h"

namespace cudaconv {
namespace {

using namespace support;

NVMatrix random_matrix(Context& context, Index rows, Index cols, DType dtype) {
  NVMatrix matrix(rows, cols, dtype, context.device());
  nvmatrix::fill_normal(context, matrix, {.seed = static_cast<std::uint64_t>(rows)});
  return matrix;
}

// On the GPU, since the matrices can be huge. NaN equals nothing.
bool identical(Context& context, const NVMatrix& a, const NVMatrix& b) {
  const NVMatrix equal(a.rows(), a.cols(), a.dtype(), a.device());
  nvmatrix::apply(context, nvmatrix::Binary::kEqual, a, b, equal);
  return nvmatrix::reduce_all(context, nvmatrix::Reduction::kMin, equal) == 1;
}

// Takes ordinary textures' limits, and then fails to create one.
class FailingTextures final : public nvmatrix::TextureApi {
  nvmatrix::TextureLimits limits(Device device) override { return nvmatrix::cuda_texture_api().limits(device); }
  std::optional<nvmatrix::TextureHandle> create(Device device, const void* data, Index bytes) override {
    return nvmatrix::cuda_texture_api().create(device, static_cast<const char*>(data) + 1, bytes);
  }
  void destroy(Device device, nvmatrix::TextureHandle handle) noexcept override {
    nvmatrix::cuda_texture_api().destroy(device, handle);
  }
};

TEST(ReadPath, BothReadersGiveTheSameBitsInEveryPass) {
  NEEDS_GPU();
  Context context(Device::gpu(0));
  const ConvShape shape{{17, 5, 9}, {33, 5, 9}, {3, 3}, {1, 1}, {1, 1}};
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const NVMatrix x = random_matrix(context, shape.input.size(), 129, dtype);
    const NVMatrix dy = random_matrix(context, shape.output.size(), 129, dtype);
    const NVMatrix weights = random_matrix(context, shape.weight_rows(), 33, dtype);
    std::vector<NVMatrix> results;
    for (const ReadPath path : {ReadPath::kTexture, ReadPath::kRestrict}) {
      context.set_read_path(path);
      conv_forward(context, shape, x, weights, nullptr, results.emplace_back(poisoned(context, dy.rows(), 129, dtype)),
                   {Backend::kSimt});
      conv_input_grad(context, shape, dy, weights, results.emplace_back(poisoned(context, x.rows(), 129, dtype)),
                      {Backend::kSimt});
      conv_weight_grad(context, shape, x, dy,
                       results.emplace_back(poisoned(context, weights.rows(), 33, DType::kFloat32)), false,
                       {Backend::kSimt});
    }
    for (int pass = 0; pass < 3; ++pass)
      EXPECT_TRUE(identical(context, results[pass], results[pass + 3])) << dtype << " pass " << pass;
  }
  EXPECT_EQ(context.counters()["read.texture"], 6);
  EXPECT_EQ(context.counters()["read.restrict"], 6);
}

TEST(ReadPath, ACreationThatCudaRefusesFallsBackAndLeavesNoError) {
  NEEDS_GPU();
  FailingTextures failing;
  Context context(Device::gpu(0), ReadPath::kTexture);
  const PoolShape shape{.input = {3, 4, 4}, .outputs = {2, 2}, .window = {2, 2}, .stride = {2, 2}};
  const NVMatrix x = random_matrix(context, 48, 33, DType::kFloat32);
  const NVMatrix refused = x.view();
  ASSERT_FALSE(refused.texture(failing));
  const NVMatrix first = poisoned(context, 12, 33, DType::kFloat32),
                 second = poisoned(context, 12, 33, DType::kFloat32);
  pool_forward(context, shape, x, first);
  pool_forward(context, shape, refused, second);
  EXPECT_EQ(context.counters(), (nvmatrix::Counters{{"read.restrict", 1}, {"read.texture", 1}}));
  EXPECT_TRUE(identical(context, first, second));
}

// The whole matrix cannot be a texture, but each half of its channels can: so the two paths read the same memory.
TEST(ReadPath, AMatrixOverFourGibFallsBackWithTheSameBits) {
  NEEDS_GPU();
  Context context(Device::gpu(0), ReadPath::kTexture);
  constexpr int kSide = 1040, kCases = 256;
  constexpr Extent kOutputs{kSide / 4, kSide / 4};
  const NVMatrix x = random_matrix(context, Index{4} * kSide * kSide, kCases, DType::kFloat32);
  ASSERT_GT(x.size() * 4, Index{4} << 30);
  const NVMatrix weights = random_matrix(context, 32, 2, DType::kFloat32);
  const auto run = [&](const NVMatrix& images, const NVMatrix& filters, const NVMatrix& convolved,
                       const NVMatrix& pooled) {
    const int groups = static_cast<int>(filters.cols());
    const ImageShape input{2 * groups, kSide, kSide};
    conv_forward(context, {input, {groups, kOutputs.y, kOutputs.x}, {4, 4}, {4, 4}, {0, 0}, groups}, images,
                 nvmatrix::clone(context, filters), nullptr, convolved);
    pool_forward(context, {PoolKind::kAverage, input, kOutputs, {4, 4}, {4, 4}}, images, pooled);
  };
  const auto blank = [&](Index channels) {
    return poisoned(context, channels * kOutputs.area(), kCases, DType::kFloat32);
  };

  const NVMatrix convolved = blank(2), pooled = blank(4);
  run(x, weights, convolved, pooled);
  EXPECT_EQ(context.counters()["read.restrict"], 2);
  EXPECT_EQ(context.counters()["read.texture"], 0);
  for (const Index half : {0, 1}) {
    const auto half_of = [&](const NVMatrix& m) {
      return m.slice_rows(half * m.rows() / 2, (half + 1) * m.rows() / 2);
    };
    const NVMatrix half_convolved = blank(1), half_pooled = blank(2);
    run(half_of(x), weights.slice_cols(half, half + 1), half_convolved, half_pooled);
    EXPECT_TRUE(identical(context, half_of(convolved), half_convolved));
    EXPECT_TRUE(identical(context, half_of(pooled), half_pooled));
  }
  EXPECT_EQ(context.counters()["read.restrict"], 2);
  EXPECT_EQ(context.counters()["read.texture"], 4);
}

}  // namespace
}  // namespace cudaconv
