// Which operations of a fused program move to strips. A tensor's root moves with it, so that its views stay views.
#pragma once

#include <map>

#include "convnet/plan/strip_forms.h"

namespace convnet {

class StripSelection {
 public:
  StripSelection(const Program& program, cudaconv::StripLayout layout, Backend backend);

  bool moves(std::size_t op) const { return !operands_[op].empty(); }

  StripForms forms(std::function<Tensor(const StripOperand&)> replace) const;

  using Convert = std::function<void(std::size_t op, Tensor root, const cudaconv::ImageShape& image, bool to_strips)>;

  /// Wherever an operation, or the end of the program, needs what only the other layout has.
  void for_each_conversion(const Convert& convert) const;

 private:
  bool moves(std::size_t op, Tensor tensor) const;
  bool has_whole_channels(Tensor tensor, Extent size) const;
  cudaconv::ImageShape image_with(Extent size, Tensor tensor) const;
  bool can_move(const StripOperand& operand) const;
  std::vector<StripOperand> moving_operands(const Op& op);
  bool keep_stragglers_plain();

  const Program& program_;
  const Tensors& tensors_;
  cudaconv::StripLayout layout_;
  Backend backend_;
  std::vector<std::vector<StripOperand>> operands_;  // of each operation; none if it stays plain
  std::map<int, Extent> sizes_;                      // of each root's images
};

}  // namespace convnet
