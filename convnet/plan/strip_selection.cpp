#include "convnet/plan/strip_selection.h"

#include <algorithm>
#include <set>

namespace convnet {

using cudaconv::ImageShape;
using Kind = StripOperand::Kind;

StripSelection::StripSelection(const Program& program, cudaconv::StripLayout layout, Backend backend)
    : program_(program), tensors_(program.tensors), layout_(layout), backend_(backend) {
  for (const Op& op : program.ops) operands_.push_back(moving_operands(op));
  while (keep_stragglers_plain()) {
  }
}

StripForms StripSelection::forms(std::function<Tensor(const StripOperand&)> replace) const {
  const auto image_of = [this](Tensor tensor) -> std::optional<ImageShape> {
    const auto known = sizes_.find(tensors_.root(tensor).id);
    if (known == sizes_.end() || !has_whole_channels(tensor, known->second)) return std::nullopt;
    return image_with(known->second, tensor);
  };
  return {tensors_, layout_, backend_, image_of, std::move(replace)};
}

void StripSelection::for_each_conversion(const Convert& convert) const {
  std::map<int, bool> only_in_strips;  // by root; or else only plain. Absent if both have it, or neither
  const auto need = [&](std::size_t op, Tensor root, bool in_strips) {
    const auto found = only_in_strips.find(root.id);
    if (found == only_in_strips.end() || found->second == in_strips) return;
    convert(op, root, image_with(sizes_.at(root.id), root), in_strips);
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

bool StripSelection::moves(std::size_t op, Tensor tensor) const {
  return std::ranges::any_of(operands_[op], [&](const StripOperand& each) { return each.tensor.id == tensor.id; });
}

bool StripSelection::has_whole_channels(Tensor tensor, Extent size) const {
  const Region region = tensors_.region(tensor);
  return region.begin % size.area() == 0 && region.end % size.area() == 0 &&
         tensors_[{region.root}].rows % size.area() == 0;
}

ImageShape StripSelection::image_with(Extent size, Tensor tensor) const {
  return {static_cast<int>(tensors_[tensor].rows / size.area()), size.y, size.x};
}

bool StripSelection::can_move(const StripOperand& operand) const {
  if (!tensors_.in_arena(operand.tensor) || operand.image.height % layout_.count != 0) return false;
  if (operand.kind == Kind::kSigns) return true;
  const TensorInfo& info = tensors_[operand.tensor];
  const Extent size{operand.image.height, operand.image.width};
  const auto known = sizes_.find(tensors_.root(operand.tensor).id);
  return info.cols == layout_.cases && (operand.kind == Kind::kArgmax || info.dtype == DType::kBFloat16) &&
         has_whole_channels(operand.tensor, size) && (known == sizes_.end() || known->second == size);
}

std::vector<StripOperand> StripSelection::moving_operands(const Op& op) {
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
bool StripSelection::keep_stragglers_plain() {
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

}  // namespace convnet
