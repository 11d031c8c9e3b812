// A convolution's last tiles leave multiprocessors idle, and a small one never fills them. Another branch from the same
// input, such as a residual net's shortcut, can use those.
#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/conv1x1.h"

namespace convnet::rule {
namespace {

// Each stream that uses cuBLAS would need a handle and a workspace.
bool may_go_aside(const Op& op) { return op.stream == Stream::kMain && op.node >= 0 && !op.uses_blas(); }

Tensor convolved_by(const Op& op) {
  if (!may_go_aside(op)) return {};
  if (const auto* conv = op.as<op::ConvFprop>()) return conv->x;
  const auto* conv1x1 = op.as<op::Conv1x1Fprop>();
  return conv1x1 != nullptr ? Tensor(conv1x1->x) : Tensor{};
}

}  // namespace

// The branch ends before the first operation that needs anything of the trunk.
bool branch_aside(Rewriter& program, Position op) {
  const Tensor x = convolved_by(*op);
  const std::optional<Position> source = program.writer(op, x);
  if (!source || !program.has_tensor_cores()) return false;
  const std::vector<Position> users = program.users_after(*source, x);
  // A forked graph takes the host longer to launch, which costs a single prediction all that it gains.
  const auto learns = [](Position user) { return user->is_any_of<op::ConvWgrad, op::Conv1x1Grad>(); };
  if (std::ranges::none_of(users, learns)) return false;
  const Position trunk = *std::ranges::find_if(users, [&](Position user) { return bool{convolved_by(*user)}; });
  if (trunk == op) return false;
  const auto is_independent = [&](Position next) {
    return next != program.end() && may_go_aside(*next) &&
           program.is_free_between(std::prev(trunk), next, next->operands());
  };
  if (!is_independent(op)) return false;
  for (Position next = op; is_independent(next);) {
    next->stream = Stream::kBranches;
    program.move(next++, trunk);
  }
  program.move(trunk, op);
  return true;
}

}  // namespace convnet::rule
