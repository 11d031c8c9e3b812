#include "convnet/plan/few_cases/twins.h"

namespace convnet::few_cases {

ImageShape Twins::twin_of(const ImageShape& image) const {
  if (layout_.divides_channels) return {nvmatrix::ceil_div(image.channels, layout_.factor), image.height, image.width};
  return {image.channels, image.height / layout_.factor, image.width};
}

// It holds just the tensor, or the tensor is whole channels of its twin.
const Twins::Holding* Twins::container_of(Tensor tensor) const {
  const Region part = program_.tensors.region(tensor);
  const auto known = by_root_.find(part.root);
  if (known == by_root_.end()) return nullptr;
  for (const Holding& holding : known->second) {
    const Region whole = program_.tensors.region(holding.plain);
    const Index unit = holding.image.pixels() * (layout_.divides_channels ? layout_.factor : 1);
    if (whole == part || (part.begin >= whole.begin && part.end <= whole.end &&
                          (part.begin - whole.begin) % unit == 0 && (part.end - part.begin) % unit == 0))
      return &holding;
  }
  return nullptr;
}

std::optional<ImageShape> Twins::held(Tensor tensor) const {
  const Holding* const holding = container_of(tensor);
  if (holding == nullptr) return std::nullopt;
  ImageShape image = holding->image;
  image.channels = static_cast<int>(program_.tensors[tensor].rows / image.pixels());
  return twin_of(image).size() * layout_.factor == image.size() ? std::optional(image) : std::nullopt;
}

Tensor Twins::twin_for(Tensor tensor, const ImageShape& image, bool is_read, bool is_written) {
  Tensors& tensors = program_.tensors;
  auto* holding = const_cast<Holding*>(container_of(tensor));
  if (holding == nullptr || holding->image.height != image.height || holding->image.width != image.width) {
    release(tensor, is_read);
    const TensorInfo& info = tensors[tensor];
    const Tensor twin = tensors.add(twin_of(image).size(), info.cols * layout_.factor, info.dtype);
    if (is_read) prepare(layout_.to_twin(image, tensor, twin));
    holding = &by_root_[tensors.root(tensor).id].emplace_back(Holding{tensor, twin, image, true});
  }
  if (is_written) {
    holding->is_plain_too = false;
    ++versions_[holding->twin.id];
    if (!tensors.in_arena(tensor) || tensors.overlap(tensor, program_.result)) lasting_.push_back(tensor);
  }
  if (tensors.same(tensor, holding->plain)) return holding->twin;
  const Index first_row = tensors.region(tensor).begin - tensors.region(holding->plain).begin;
  return tensors.add_view(holding->twin, first_row / layout_.factor, tensors[tensor].rows / layout_.factor);
}

Tensor Twins::read(Tensor tensor, const ImageShape& image) {
  return tensor ? twin_for(tensor, image, true, false) : tensor;
}

Result Twins::write(const Result& result, const ImageShape& image) {
  return result ? Result(twin_for(result, image, result.accumulate, true), result.accumulate) : result;
}

int Twins::version(Tensor twin) const {
  const auto found = versions_.find(program_.tensors.root(twin).id);
  return found != versions_.end() ? found->second : 0;
}

void Twins::prepare(Op op) {
  op.label = current_->label;
  program_.ops.push_back(std::move(op));
}

void Twins::replace(Op op) {
  op.label = current_->label;
  op.node = current_->node;
  op.stream = current_->stream;
  program_.ops.push_back(std::move(op));
  for (const Tensor tensor : std::exchange(lasting_, {})) release(tensor, true);
  ++count_;
}

void Twins::put_back(Holding& holding) {
  if (!std::exchange(holding.is_plain_too, true)) prepare(layout_.to_plain(holding.image, holding.twin, holding.plain));
}

// Afterwards no twin has any of the tensor. Nothing is lost but, unless it is read, its own contents.
void Twins::release(Tensor tensor, bool is_read) {
  const Region own = program_.tensors.region(tensor);
  std::list<Holding>& holdings = by_root_[own.root];
  for (Holding& holding : holdings) {
    const Region held = program_.tensors.region(holding.plain);
    if (held.overlaps(own) && (is_read || held.begin < own.begin || held.end > own.end)) put_back(holding);
  }
  holdings.remove_if([&](const Holding& holding) { return program_.tensors.overlap(holding.plain, tensor); });
}

void Twins::keep(Op op) {
  const std::vector<Use> uses = op.operands().uses;
  for (const Use& use : uses) {
    for (Holding& holding : by_root_[program_.tensors.root(use.tensor).id]) {
      if (use.reads() && program_.tensors.overlap(holding.plain, use.tensor)) put_back(holding);
    }
  }
  for (const Use& use : uses) {
    if (use.writes()) release(use.tensor, false);
  }
  program_.ops.push_back(std::move(op));
}

}  // namespace convnet::few_cases
