#include "convnet/plan/editor.h"

#include <algorithm>

namespace convnet {
namespace {

struct Use {
  int reads = 0, writes = 0;
};

Use use_of(const Op& op, Tensor tensor) {
  Use use;
  Op::for_each_tensor(op, [&](Tensor touched, bool written) {
    if (touched == tensor) ++(written ? use.writes : use.reads);
  });
  return use;
}

}  // namespace

Editor::Editor(Program& program)
    : program_(program),
      ops_(std::make_move_iterator(program.ops.begin()), std::make_move_iterator(program.ops.end())) {}

void Editor::finish() {
  program_.ops.assign(std::make_move_iterator(ops_.begin()), std::make_move_iterator(ops_.end()));
}

std::optional<Editor::Place> Editor::writer(Place place, Tensor tensor) {
  while (place != ops_.begin()) {
    if (use_of(*--place, tensor).writes > 0) return place;
  }
  return std::nullopt;
}

std::optional<Editor::Place> Editor::sole_source(Place place, Tensor tensor) {
  const std::optional<Place> source = writer(place, tensor);
  if (!source || (*source)->result.tensor != tensor || info(tensor).memory.size() > 0) return std::nullopt;
  const Use own = use_of(*place, tensor);
  const bool read_before = std::any_of(ops_.begin(), place, [&](const Op& op) { return use_of(op, tensor).reads > 0; });
  const bool is_shared = own.reads + own.writes > 1 || read_before || written_between(place, ops_.end(), tensor, true);
  return is_shared ? std::nullopt : source;
}

bool Editor::written_between(Place first, Place last, Tensor tensor, bool or_reads) {
  return std::any_of(std::next(first), last, [&](const Op& op) {
    const Use use = use_of(op, tensor);
    return use.writes > 0 || (or_reads && use.reads > 0);
  });
}

bool Editor::can_alias(Place place, Tensor tensor, Tensor original) {
  if (info(tensor).memory.size() > 0 || info(original).memory.size() > 0) return false;
  bool tensor_changed = false, original_changed = false;
  for (++place; place != ops_.end(); ++place) {
    const Use of_tensor = use_of(*place, tensor);
    const Use of_original = use_of(*place, original);
    tensor_changed = tensor_changed || of_tensor.writes > 0;
    original_changed = original_changed || of_original.writes > 0;
    if (tensor_changed && of_original.reads + of_original.writes > 0) return false;
    if (original_changed && of_tensor.reads + of_tensor.writes > 0) return false;
  }
  return true;
}

void Editor::rename(Tensor from, Tensor to) {
  for (Op& op : ops_) {
    Op::for_each_tensor(op, [&](Tensor& tensor, bool /*written*/) {
      if (tensor == from) tensor = to;
    });
  }
}

}  // namespace convnet
