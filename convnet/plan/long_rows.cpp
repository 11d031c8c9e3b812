#include "convnet/plan/long_rows.h"

#include <algorithm>

#include "convnet/ops/batch_norm.h"
#include "convnet/ops/conv1x1.h"
#include "convnet/ops/gather.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/pointwise.h"
#include "convnet/ops/pool.h"
#include "convnet/ops/softmax.h"
#include "convnet/ops/stem.h"
#include "convnet/ops/update.h"
#include "cudaconv/sm90/boxes.h"

namespace convnet {
namespace {

// A wgrad that cannot trust the padding cannot merge long rows either.
constexpr double kMostShareOfSlowWgrads = 0.2;

bool takes_any_stride(const Op& op) {
  using namespace op;
  return op.is_any_of<Gather, Pointwise, Concat, Zero, Gemm, SumRows, Pool, PoolToSize, PoolGrad, LogregGrad,
                      SoftmaxAndLogregGrad, SgdUpdateByProduct, BatchNorm, BatchNormSums, BatchNormApply, BatchNormGrad,
                      BatchNormGradSums, BatchNormGradApply, StemFprop, StemWgrad, PooledWgrad, ConvWgrad, Conv1x1Fprop,
                      Conv1x1Grad>();
}

bool can_run(const Op& op, const Tensors& tensors) {
  const std::vector<Use> uses = op.operands().uses;
  const auto sees_stride = [&](const Use& use) {
    return tensors.has_long_rows(use.tensor) && !tensors[use.tensor].shows_padding;
  };
  const auto found = std::ranges::find_if(uses, sees_stride);
  if (found == uses.end()) return true;
  // Images outside the arena have short rows, and some kernels want all alike.
  const auto differs = [&](const Use& use) {
    const TensorInfo& info = tensors[use.tensor];
    return info.dtype == DType::kBFloat16 && info.cols == tensors[found->tensor].cols && !tensors.in_arena(use.tensor);
  };
  return takes_any_stride(op) && std::ranges::none_of(uses, differs);
}

}  // namespace

bool lengthen_rows(Program& program) {
  const auto first = std::ranges::find_if(program.ops, [](const Op& op) { return op.as<op::ConvFprop>() != nullptr; });
  if (first == program.ops.end()) return false;
  const Index cases = program.tensors[first->as<op::ConvFprop>()->x].cols;
  const Index stride = nvmatrix::round_up(cases, cudaconv::sm90::kSectorCases);
  if (!cudaconv::sm90::splits_sectors(cases) || stride % cudaconv::sm90::kLineLength != 0) return false;
  program.tensors.lengthen_rows(cases, stride);
  return true;
}

bool takes_long_rows(const Program& program) {
  const Tensors& tensors = program.tensors;
  double all = 0, slow = 0;
  for (const Op& op : program.ops) {
    if (!can_run(op, tensors)) return false;
    const auto* wgrad = op.as<op::ConvWgrad>();
    if (wgrad == nullptr) continue;
    all += op.flops(tensors);
    slow += tensors[wgrad->x].shows_padding ? 0 : op.flops(tensors);
  }
  return slow <= kMostShareOfSlowWgrads * all && !(program.result && tensors.has_long_rows(program.result));
}

void align_input_of_stem(Program& program) {
  using cudaconv::sm90::kLineLength;
  Tensors& tensors = program.tensors;
  const auto stem = std::ranges::find_if(program.ops, [](const Op& op) { return op.as<op::StemFprop>() != nullptr; });
  if (stem == program.ops.end()) return;
  const Tensor x = tensors.root(stem->as<op::StemFprop>()->x);
  const auto allows = [&](const Op& op) {
    const auto touches = [&](const Use& use) { return tensors.overlap(use.tensor, x); };
    return op.is_any_of<op::Gather, op::StemFprop, op::StemWgrad>() ||
           std::ranges::none_of(op.operands().uses, touches);
  };
  const Index cases = tensors[x].cols;
  if (cases > kLineLength && cudaconv::sm90::splits_sectors(cases) && tensors.in_arena(x) &&
      !tensors.overlap(x, program.result) && std::ranges::all_of(program.ops, allows))
    tensors.lengthen_rows(x, nvmatrix::round_up<Index>(cases, kLineLength));
}

}  // namespace convnet
