#include "convnet/plan/ragged_strips.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "convnet/ops/conv.h"
#include "convnet/ops/stem.h"
#include "convnet/plan/strip_selection.h"
#include "cudaconv/sm90/boxes.h"

namespace convnet {
namespace {

using cudaconv::ImageShape;
using cudaconv::StripLayout;
using Kind = StripOperand::Kind;

constexpr char kFold[] = "fold_strips";
constexpr char kUnfold[] = "unfold_strips";

template <const char* kKernelName,
          void (*kKernel)(Context&, const ImageShape&, StripLayout, const NVMatrix&, const NVMatrix&)>
struct Conversion {
  static constexpr const char* kName = kKernelName;

  ImageShape image;
  StripLayout layout;
  In x;
  Out y;

  Operands operands() const { return {x, y}; }
  void run(const Launch& on) const { kKernel(on.context, image, layout, on[x], on[y]); }
};

// What large kernels reach on an H100.
constexpr double kSecondsPerLaunch = 3e-6;
constexpr double kBytesPerSecond = 2.8e12;
constexpr double kFlopsPerSecond = 6e14;

// Below this share of a step, the estimate cannot tell.
constexpr double kLeastGain = 0.01;

// How much longer a convolution takes on plain rows. One with a horizontal stride cannot merge them into whole lines.
double slowness(const cudaconv::ConvShape& shape, int pitch) {
  const bool splits_sectors = cudaconv::sm90::splits_sectors(pitch);
  if (shape.stride.x == 1) return splits_sectors ? 1.07 : 1;
  if (pitch <= cudaconv::sm90::kSectorCases) return 1.7;
  if (splits_sectors) return 1.35;
  return pitch % (cudaconv::sm90::kLineLength / 2) == 0 ? 1.05 : 1.15;
}

double least_seconds(const Op& op, const Tensors& tensors) {
  return std::max(static_cast<double>(op.bytes(tensors)) / kBytesPerSecond, op.flops(tensors) / kFlopsPerSecond);
}

const cudaconv::ConvShape* conv_shape_of(const Op& op) {
  if (const auto* fprop = op.as<op::ConvFprop>()) return &fprop->shape;
  if (const auto* dgrad = op.as<op::ConvDgrad>()) return &dgrad->shape;
  const auto* wgrad = op.as<op::ConvWgrad>();
  return wgrad != nullptr ? &wgrad->shape : nullptr;
}

double seconds_saved(const Program& program, StripLayout layout, Backend backend) {
  const StripSelection selection(program, layout, backend);
  const double padding = 1.0 * layout.pitch() / layout.cases;
  const double gap = 1.0 * layout.columns() / layout.used_columns();
  double saved = 0;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    if (!selection.moves(i)) continue;
    const Op& op = program.ops[i];
    const cudaconv::ConvShape* const conv = conv_shape_of(op);
    saved +=
        least_seconds(op, program.tensors) * padding * ((conv != nullptr ? slowness(*conv, layout.pitch()) : 1) - gap);
  }
  selection.for_each_conversion([&](std::size_t /*op*/, Tensor root, const ImageShape& /*image*/, bool /*to_strips*/) {
    saved -= kSecondsPerLaunch + 2 * static_cast<double>(program.tensors.padded_bytes(root)) / kBytesPerSecond;
  });
  return saved;
}

// The tensors in strips.
class Twins {
 public:
  Twins(Tensors& tensors, StripLayout layout) : tensors_(tensors), layout_(layout) {}

  Tensor of(Tensor tensor, Kind kind = Kind::kImages) {
    const Region region = tensors_.region(tensor);
    const TensorInfo& root = tensors_[{region.root}];
    Tensor& twin = by_root_[region.root];
    if (kind == Kind::kSigns) {
      if (!twin) twin = tensors_.add(1, root.cols * layout_.columns() / layout_.used_columns(), root.dtype);
      return twin;
    }
    if (!twin) twin = tensors_.add(root.rows / layout_.count, layout_.columns(), root.dtype);
    return tensors_.add_view(twin, region.begin / layout_.count, (region.end - region.begin) / layout_.count);
  }

 private:
  Tensors& tensors_;
  StripLayout layout_;
  std::map<int, Tensor> by_root_;
};

// Both passes take them or neither does, since they change the order of the argmax.
void give_stems_their_tails(Program& program) {
  for (Op& op : program.ops) {
    const auto* stem = op.as<op::StemFprop>();
    const std::optional<ImageShape> image = stem != nullptr ? stem->stem.tails() : std::nullopt;
    if (!image) continue;
    op::StemFprop fprop = *stem;
    const auto backward = std::ranges::find_if(program.ops, [&](const Op& other) {
      return other.as<op::StemWgrad>() != nullptr &&
             program.tensors.same(other.as<op::StemWgrad>()->argmax, fprop.argmax);
    });
    if (backward != program.ops.end() && !backward->as<op::StemWgrad>()->stem.strips) continue;
    const Tensor tails = program.tensors.add(image->size(), StripLayout::kLine, DType::kBFloat16);
    fprop.tails = tails;
    op.assign(fprop);
    if (backward == program.ops.end()) continue;
    op::StemWgrad wgrad = *backward->as<op::StemWgrad>();
    wgrad.tails = tails;
    backward->assign(wgrad);
  }
}

}  // namespace

int best_strip_count(const Program& program, Index cases, Backend backend) {
  if (cases > StripLayout::kMostCases ||
      NVMatrix::padded_stride(cases, DType::kBFloat16) % cudaconv::sm90::kLineLength == 0)
    return 1;
  int best = 1;
  double most = 0;
  for (const Op& op : program.ops) most += kLeastGain * least_seconds(op, program.tensors);
  for (int count = 2; count <= StripLayout::kMostStrips; ++count) {
    const double saved = seconds_saved(program, {count, static_cast<int>(cases)}, backend);
    if (saved <= most) continue;
    best = count;
    most = saved;
  }
  return best;
}

bool move_to_strips(Program& program, StripLayout layout, Backend backend) {
  if (!layout) return false;
  const StripSelection selection(program, layout, backend);
  Twins twins(program.tensors, layout);
  std::multimap<std::size_t, Op> conversions;  // before each operation
  selection.for_each_conversion([&](std::size_t op, Tensor root, const ImageShape& image, bool to_strips) {
    const Tensor twin = twins.of(root);
    conversions.emplace(op, to_strips ? Op(Conversion<kFold, cudaconv::fold_strips>{image, layout, root, twin})
                                      : Op(Conversion<kUnfold, cudaconv::unfold_strips>{image, layout, twin, root}));
  });
  const StripForms forms = selection.forms([&](const StripOperand& each) { return twins.of(each.tensor, each.kind); });
  bool changed = false;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    std::optional<Op> form = selection.moves(i) ? forms.of(program.ops[i]) : std::nullopt;
    if (!form) continue;
    program.ops[i].assign(std::move(*form));
    changed = true;
  }
  for (auto& [before, conversion] : conversions | std::views::reverse) {
    conversion.label = program.ops[std::min(before, program.ops.size() - 1)].label;
    program.ops.insert(program.ops.begin() + static_cast<Index>(before), std::move(conversion));
  }
  give_stems_their_tails(program);
  return changed;
}

}  // namespace convnet
