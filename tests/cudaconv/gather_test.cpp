// The GPU's gather against the CPU's, on images so large that a thread takes several neighbouring pixels at once.
#include "cudaconv/gather.h"

#include <algorithm>

#include "nvmatrix/copy.h"
#include "nvmatrix/random.h"
#include "tests/support/grid.h"

namespace cudaconv {
namespace {

using namespace support;

constexpr ImageShape kStored{3, 170, 171};
constexpr Index kCases = 37;

// Whole numbers and quarters, so that no device's order of rounding shows. The padding comes as further columns.
Grid random_crops(Context& context, Extent crop) {
  Context host(Device::cpu());
  const auto bytes = [&](Index rows, Index cols, DType dtype) {
    const NVMatrix values(rows, cols);
    nvmatrix::fill_uniform(host, values, {1}, 0, 256);
    return upload(context, download(host, nvmatrix::clone(host, values, DType::kUInt8)), dtype);
  };
  const Index rows = kStored.channels * crop.area();
  const NVMatrix images = bytes(kCases, kStored.size(), DType::kUInt8), mean = bytes(1, rows, DType::kFloat32);
  const CaseSource source{
      .cases = nvmatrix::kernel::AnyRef::of(images),
      .is_image = true,
      .transform = {.stored = kStored, .crop = crop, .random_crop = true, .random_flip = true, .scale = 0.25},
      .mean = mean.data<float>()};
  const StepState state{.seed = 3};
  const NVMatrix own_source = nvmatrix::clone(context, nvmatrix::bytes_of(&source));
  const NVMatrix own_state = nvmatrix::clone(context, nvmatrix::bytes_of(&state));
  const NVMatrix batch = poisoned(context, rows, kCases, DType::kBFloat16);
  gather(context,
         {static_cast<const CaseSource*>(own_source.bytes()), {static_cast<const StepState*>(own_state.bytes())}, true},
         batch);
  return download(context,
                  NVMatrix::wrap(batch.bytes(), rows, batch.stride(), batch.stride(), batch.dtype(), batch.device()));
}

// The planner counts on that being finite.
TEST(Gather, PaddingRepeatsTheLastCase) {
  Context host(Device::cpu());
  const Grid batch = random_crops(host, {5, 4});
  ASSERT_EQ(batch.cols, 40);
  for (Index row = 0; row < batch.rows; ++row) {
    for (Index col = kCases; col < batch.cols; ++col) ASSERT_EQ(batch(row, col), batch(row, kCases - 1));
  }
}

class Gathering : public OnTarget {};
RUN_ON(Gathering, (std::vector<Target>{{Backend::kAuto, DType::kBFloat16}}));

TEST_P(Gathering, RandomCropsAndFlipsAreTheCpus) {
  Context host(Device::cpu());
  for (const Extent crop : {Extent{165, 164}, Extent{164, 165}}) {
    const Grid want = random_crops(host, crop);
    EXPECT_GT(std::ranges::max(want.values), 60);
    EXPECT_TRUE(random_crops(context(), crop).values == want.values) << crop;
  }
}

}  // namespace
}  // namespace cudaconv
