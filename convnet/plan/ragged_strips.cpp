#include "convnet/plan/ragged_strips.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "convnet/ops/conv.h"
#include "convnet/plan/strip_forms.h"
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

// Which operations move. A tensor's root moves with it, so its views stay views.
class Selection {
 public:
  Selection(const Program& program, StripLayout layout, Backend backend)
      : program_(program), tensors_(program.tensors), layout_(layout), backend_(backend) {
    for (const Op& op : program.ops) operands_.push_back(moving_operands(op));
    while (keep_stragglers_plain()) {
    }
  }

  bool moves(std::size_t op) const { return !operands_[op].empty(); }

  StripForms forms(std::function<Tensor(const StripOperand&)> replace) const {
    return {tensors_, layout_, backend_, [this](Tensor tensor) { return image_of(tensor); }, std::move(replace)};
  }

  /// Of one that moves, or of a view of whole channels.
  std::optional<ImageShape> image_of(Tensor tensor) const {
    const Region region = tensors_.region(tensor);
    const auto known = sizes_.find(region.root);
    if (known == sizes_.end() || !has_whole_channels(tensor, known->second)) return std::nullopt;
    const Extent size = known->second;
    return ImageShape{static_cast<int>(tensors_[tensor].rows / size.area()), size.y, size.x};
  }

  /// Calls convert(op, root, to_strips) wherever an operation, or the end, needs what only the other layout has.
  template <class Convert>
  void for_each_conversion(const Convert& convert) const {
    std::map<int, bool> only_in_strips;  // by root; or else only plain. Absent if both have it, or neither
    const auto need = [&](std::size_t op, Tensor root, bool in_strips) {
      const auto found = only_in_strips.find(root.id);
      if (found == only_in_strips.end() || found->second == in_strips) return;
      convert(op, root, in_strips);
      only_in_strips.erase(found);
    };
    for (std::size_t op = 0; op < operands_.size(); ++op) {
      const std::vector<Use> uses = program_.ops[op].operands().uses;
      for (const Use& use : uses) {
        if (use.reads() || !tensors_.fills_root(use.tensor)) need(op, tensors_.root(use.tensor), moves(op, use.tensor));
      }
      for (const Use& use : uses) {
        if (use.writes()) only_in_strips[tensors_.root(use.tensor).id] = moves(op, use.tensor);
      }
    }
    if (program_.result) need(operands_.size(), tensors_.root(program_.result), false);
  }

 private:
  bool moves(std::size_t op, Tensor tensor) const {
    return std::ranges::any_of(operands_[op], [&](const StripOperand& each) { return each.tensor.id == tensor.id; });
  }

  bool has_whole_channels(Tensor tensor, Extent size) const {
    const Region region = tensors_.region(tensor);
    return region.begin % size.area() == 0 && region.end % size.area() == 0 &&
           tensors_[{region.root}].rows % size.area() == 0;
  }

  bool can_move(const StripOperand& operand) const {
    if (!tensors_.in_arena(operand.tensor) || operand.image.height % layout_.count != 0) return false;
    if (operand.kind == Kind::kSigns) return true;
    const TensorInfo& info = tensors_[operand.tensor];
    const Extent size{operand.image.height, operand.image.width};
    const auto known = sizes_.find(tensors_.root(operand.tensor).id);
    return info.cols == layout_.cases && (operand.kind == Kind::kArgmax || info.dtype == DType::kBFloat16) &&
           has_whole_channels(operand.tensor, size) && (known == sizes_.end() || known->second == size);
  }

  std::vector<StripOperand> moving_operands(const Op& op) {
    std::vector<StripOperand> operands;
    const auto note = [&](const StripOperand& operand) { return operands.emplace_back(operand).tensor; };
    if (!forms(note).of(op)) return {};
    for (const StripOperand& operand : operands) {
      if (!can_move(operand)) return {};
      if (operand.kind != Kind::kSigns)
        sizes_[tensors_.root(operand.tensor).id] = {operand.image.height, operand.image.width};
    }
    return operands;
  }

  // Signs and an argmax cannot change layout. And it does not pay to convert every image of an operation.
  bool keep_stragglers_plain() {
    std::set<int> wanted_plain;  // roots
    for (std::size_t op = 0; op < operands_.size(); ++op) {
      for (const Use& use : program_.ops[op].operands().uses) {
        if (!moves(op, use.tensor)) wanted_plain.insert(tensors_.root(use.tensor).id);
      }
    }
    const auto is_plain_too = [&](const StripOperand& each) {
      return wanted_plain.contains(tensors_.root(each.tensor).id);
    };
    const auto is_stuck = [&](const StripOperand& each) { return each.kind != Kind::kImages && is_plain_too(each); };
    bool changed = false;
    for (std::vector<StripOperand>& operands : operands_) {
      if (operands.empty() || !(std::ranges::any_of(operands, is_stuck) || std::ranges::all_of(operands, is_plain_too)))
        continue;
      operands.clear();
      changed = true;
    }
    return changed;
  }

  const Program& program_;
  const Tensors& tensors_;
  StripLayout layout_;
  Backend backend_;
  std::vector<std::vector<StripOperand>> operands_;  // of each operation; none if it stays plain
  std::map<int, Extent> sizes_;                      // of each root's images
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
  if (shape.stride.x == 1) return splits_sectors ? 1.04 : 1;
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
  const Selection selection(program, layout, backend);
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
  selection.for_each_conversion([&](std::size_t /*op*/, Tensor root, bool /*to_strips*/) {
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
  const Selection selection(program, layout, backend);
  Twins twins(program.tensors, layout);
  std::multimap<std::size_t, Op> conversions;  // before each operation
  selection.for_each_conversion([&](std::size_t op, Tensor root, bool to_strips) {
    const ImageShape image = selection.image_of(root).value();
    const Tensor twin = twins.of(root);
    conversions.emplace(op, to_strips ? Op(Conversion<kFold, cudaconv::fold_strips>{image, layout, root, twin})
                                      : Op(Conversion<kUnfold, cudaconv::unfold_strips>{image, layout, twin, root}));
  });
  const StripForms forms = selection.forms([&](const StripOperand& each) { return twins.of(each.tensor, each.kind); });
  bool changed = false;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    if (!selection.moves(i)) continue;
    program.ops[i].assign(forms.of(program.ops[i]).value());
    changed = true;
  }
  for (auto& [before, conversion] : conversions | std::views::reverse) {
    conversion.label = program.ops[std::min(before, program.ops.size() - 1)].label;
    program.ops.insert(program.ops.begin() + static_cast<Index>(before), std::move(conversion));
  }
  return changed;
}

}  // namespace convnet
