// The comparisons that every other test trusts must be able to fail.
#include "tests/support/grid.h"

#include <cmath>

namespace support {
namespace {

TEST(Comparison, FailsOnOneWrongElementOnNanAndOnShape) {
  Context context(Device::cpu());
  const Grid want(2, 2, {1, 2, 3, 4});
  EXPECT_TRUE(matches(context, upload(context, want, DType::kFloat32), want));
  EXPECT_FALSE(matches(context, upload(context, {2, 2, {1, 2, 3, 4.01}}, DType::kFloat32), want, 1e-3));
  EXPECT_FALSE(matches(context, poisoned(context, 2, 2, DType::kFloat32), want, 1e9));
  EXPECT_FALSE(matches(context, upload(context, {1, 4, {1, 2, 3, 4}}, DType::kFloat32), want));
}

TEST(Comparison, SeesOneMissingTermOfALongSum) {
  Context context(Device::cpu());
  Expected want(1, 1);
  for (int i = 0; i < 1000; ++i) want.add(0, 0, i % 2 == 0 ? 1 : -1);
  EXPECT_TRUE(matches(context, upload(context, Grid(1, 1, 0.0), DType::kBFloat16), want));
  EXPECT_FALSE(matches(context, upload(context, Grid(1, 1, 1.0), DType::kBFloat16), want));
}

}  // namespace
}  // namespace support
