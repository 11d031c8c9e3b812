#include <cmath>

#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/kernel/divisor.h"
#include "tests/support/grid.h"

namespace nvmatrix {
namespace {

using namespace support;

class Matrix : public OnTarget {};
RUN_ON(Matrix, kEveryTypeOnEveryDevice);

TEST_P(Matrix, PadsRowsToSixteenBytes) {
  const NVMatrix matrix(3, 17, dtype(), device());
  EXPECT_TRUE(matrix.is_aligned());
  EXPECT_EQ(matrix.stride() * size_of(dtype()), round_up(17 * size_of(dtype()), 16));
}

TEST_P(Matrix, AViewWritesThroughAndOnlyWithinItsBounds) {
  const NVMatrix matrix = upload(context(), Grid(3, 4, 1.0), dtype());
  const NVMatrix inner = matrix.slice(1, 3, 1, 3);
  scale_shift(context(), inner, 2, 5, inner);
  scale_shift(context(), matrix.slice(0, 1, 0, 1), 0, 9, matrix.slice(0, 1, 0, 1));
  EXPECT_TRUE(matches(context(), matrix, {3, 4, {9, 1, 1, 1, 1, 7, 7, 1, 1, 7, 7, 1}}));
}

TEST_P(Matrix, AViewOutlivesAResizeOfItsParent) {
  NVMatrix matrix = upload(context(), {2, 2, {1, 2, 3, 4}}, dtype());
  const NVMatrix row = matrix.slice_rows(1, 2);
  matrix.resize(50, 50);
  fill(context(), matrix, 0);
  EXPECT_TRUE(matches(context(), row, {1, 2, {3, 4}}));
}

TEST_P(Matrix, Transposes) {
  const Grid grid = random_grid(37, 19, dtype());
  Grid want(19, 37);
  for (Index i = 0; i < std::ssize(grid.values); ++i) want(i % 19, i / 19) = grid.values[i];
  const NVMatrix result = poisoned(context(), 19, 37, dtype());
  transpose(context(), upload(context(), grid, dtype()), result);
  EXPECT_TRUE(matches(context(), result, want));
}

TEST_P(Matrix, ReshapesAsAViewIfDenseAndAsACopyIfPadded) {
  const NVMatrix dense = upload(context(), random_grid(3, 8, dtype()), dtype());
  EXPECT_EQ(reshaped(context(), dense, 4, 6).bytes(), dense.bytes());
  const Grid grid = random_grid(4, 3, dtype());
  const NVMatrix padded = upload(context(), grid, dtype());
  EXPECT_TRUE(matches(context(), reshaped(context(), padded, 2, 6), {2, 6, grid.values}));
  EXPECT_ERROR(OperandError, padded.reshape(2, 6), "gaps lie between its rows");
  EXPECT_ERROR(OperandError, dense.reshape(5, 5), "cannot reshape 3x8");
}

TEST_P(Matrix, ConvertsToIntegersByTruncatingAndSaturating) {
  const NVMatrix values = upload(context(), {1, 5, {-3.5, 2.75, 512, std::nan(""), 255}}, dtype());
  EXPECT_EQ(to_vector<std::uint8_t>(context(), values), (std::vector<std::uint8_t>{0, 2, 255, 0, 255}));
  EXPECT_EQ(to_vector<std::int32_t>(context(), values), (std::vector<std::int32_t>{-3, 2, 512, 0, 255}));
}

TEST_P(Matrix, ReportsAnImpossibleAllocationAndGoesOn) {
  EXPECT_ERROR(DeviceError, NVMatrix(Index{1} << 24, Index{1} << 24, dtype(), device()), "out of memory");
  EXPECT_TRUE(matches(context(), upload(context(), Grid(1, 1, 2.0), dtype()), Grid(1, 1, 2.0)));
}

TEST(NVMatrix, RefusesBadShapesSlicesAndTypes) {
  EXPECT_ERROR(OperandError, NVMatrix(-1, 2), "cannot be -1x2");
  EXPECT_ERROR(OperandError, NVMatrix(Index{1} << 40, Index{1} << 40), "2^48 elements");
  EXPECT_ERROR(OperandError, NVMatrix(2, 3).slice(0, 3, 0, 1), "[0:3, 0:1] is not within 2x3 float32 on cpu");
  EXPECT_ERROR(OperandError, NVMatrix(2, 3).data<double>(), "expected a matrix of float64, found float32");
}

TEST(NVMatrix, IndexesPastThirtyTwoBits) {
  NEEDS_GPU();
  Context context(Device::gpu(0));
  const Index rows = (Index{1} << 22) + 1;
  const NVMatrix matrix(rows, 1024, DType::kBFloat16, context.device());
  fill(context, matrix, 3);
  scale_shift(context, matrix, 2, 1, matrix);
  EXPECT_TRUE(matches(context, matrix.slice_rows(rows - 2, rows), Grid(2, 1024, 7.0)));
}

TEST(BFloat16, RoundsToNearestEvenAndKeepsNan) {
  const auto rounded = [](float value) { return static_cast<float>(BFloat16(value)); };
  EXPECT_EQ(rounded(257), 256);
  EXPECT_EQ(rounded(259), 260);
  EXPECT_EQ(rounded(257.01F), 258);
  EXPECT_EQ(rounded(-HUGE_VALF), -HUGE_VALF);
  EXPECT_TRUE(std::isnan(rounded(bit_cast<float>(0x7f800001U))));
}

TEST(Device, ParsesNamesAndExplainsWrongOnes) {
  EXPECT_EQ(Device::parse("cpu"), Device::cpu());
  EXPECT_EQ(Device::parse("auto").is_gpu(), cuda_status().gpus > 0);
  for (const char* wrong : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_ERROR(DeviceError, Device::parse(wrong), "use auto, cpu, cuda or cuda:N");
  }
  EXPECT_ERROR(DeviceError, Device::parse("cuda:999"), "cannot use cuda:999: ");
}

TEST(Divisor, IsExactAtTheEdges) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  for (const int divisor : {1, 2, 3, 7, 55, 641, 65535, 65537, (1 << 30) + 1, kLargest}) {
    for (const int dividend : {0, 1, divisor - 1, divisor, kLargest / divisor * divisor - 1, kLargest}) {
      const auto [quotient, remainder] = kernel::Divisor(divisor).divide(dividend);
      EXPECT_EQ(quotient, dividend / divisor);
      EXPECT_EQ(remainder, dividend % divisor);
    }
  }
}

}  // namespace
}  // namespace nvmatrix
