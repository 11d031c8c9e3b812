#include "convnet/fusion/rewriter.h"

#include <algorithm>
#include <utility>

namespace convnet {

using Position = Rewriter::Position;

Rewriter::Rewriter(Program& program, Backend backend) : program_(program), backend_(backend), cursor_(ops_.end()) {
  for (Op& op : program.ops) enter(ops_.insert(ops_.end(), {std::move(op), static_cast<double>(ops_.size())}));
  program.ops.clear();
}

void Rewriter::finish() {
  for (Op& op : ops_) program_.ops.push_back(std::move(op));
}

std::vector<Rewriter::Touch> Rewriter::touches(Tensor tensor) const {
  std::vector<Touch> found;
  if (!tensor) return found;
  const Region region = program_.tensors.region(tensor);
  if (region.root >= std::ssize(touches_)) return found;
  for (const Touch& touch : touches_[region.root]) {
    if (program_.tensors.region(touch.use.tensor).overlaps(region)) found.push_back(touch);
  }
  std::ranges::stable_sort(found, {}, [](const Touch& touch) { return touch.op->order; });
  return found;
}

std::vector<Rewriter::Touch> Rewriter::touches_between(Position first, Position last, Tensor tensor) const {
  std::vector<Touch> found = touches(tensor);
  std::erase_if(found, [&](const Touch& touch) {
    return touch.op->order <= first->order || (last != ops_.end() && touch.op->order >= last->order);
  });
  return found;
}

std::optional<Position> Rewriter::writer(Position op, Tensor tensor) const {
  std::optional<Position> last;
  for (const Touch& touch : touches(tensor)) {
    if (touch.use.writes() && touch.op->order < op->order) last = touch.op;
  }
  return last;
}

std::optional<Position> Rewriter::sole_source(Position op, Tensor tensor) const {
  const Tensors& tensors = program_.tensors;
  const std::optional<Position> source = writer(op, tensor);
  if (!source || !tensors.in_arena(tensor)) return std::nullopt;
  int reads = 0;
  for (const auto& [user, use] : touches(tensor)) {
    if (user == *source && use.writes() && !tensors.same(use.tensor, tensor)) return std::nullopt;
    if (user->order <= (*source)->order) continue;
    if (user != op || use.writes()) return std::nullopt;
    ++reads;
  }
  return reads == 1 ? source : std::nullopt;
}

std::vector<Position> Rewriter::users_after(Position op, Tensor tensor) const {
  std::vector<Position> users;
  for (const Touch& touch : touches(tensor)) {
    if (touch.op->order > op->order && (users.empty() || users.back() != touch.op)) users.push_back(touch.op);
  }
  return users;
}

std::optional<Position> Rewriter::first_user(Tensor tensor) const {
  const std::vector<Touch> all = touches(tensor);
  return all.empty() ? std::nullopt : std::optional(all.front().op);
}

bool Rewriter::is_written_between(Position first, Position last, Tensor tensor) const {
  return std::ranges::any_of(touches_between(first, last, tensor),
                             [](const Touch& touch) { return touch.use.writes(); });
}

bool Rewriter::is_touched_between(Position first, Position last, Tensor tensor) const {
  return !touches_between(first, last, tensor).empty();
}

bool Rewriter::is_free_between(Position first, Position last, const Operands& operands) const {
  return std::ranges::none_of(operands.uses, [&](const Use& use) {
    return use.writes() ? is_touched_between(first, last, use.tensor) : is_written_between(first, last, use.tensor);
  });
}

bool Rewriter::can_share(Position op, Tensor a, Tensor b) const {
  const auto spoils = [&](Tensor written, Tensor wanted) {
    const std::vector<Touch> others = touches(wanted);
    return !others.empty() && std::ranges::any_of(touches(written), [&](const Touch& touch) {
      return touch.use.writes() && touch.op->order > op->order && touch.op->order <= others.back().op->order;
    });
  };
  return !spoils(a, b) && !spoils(b, a);
}

void Rewriter::replace(Position op, Op value) {
  withdraw(op);
  op->assign(std::move(value));
  enter(op);
}

Position Rewriter::insert(Position before, Op value, std::string label, Stream stream) {
  value.label = std::move(label);
  value.stream = stream;
  const auto op = ops_.insert(before, {std::move(value)});
  number(op);
  enter(op);
  return op;
}

void Rewriter::move(Position op, Position before) {
  if (op == before) return;
  if (op == cursor_) ++cursor_;
  ops_.splice(before, ops_, op);
  number(op);
}

void Rewriter::erase(Position op) {
  if (op == cursor_) ++cursor_;
  withdraw(op);
  op->is_erased = true;
  erased_.splice(erased_.end(), ops_, op);
}

void Rewriter::nest(Tensor root, Tensor parent, Index first_row) {
  const std::vector<Touch> moved = std::exchange(list_of(root), {});
  tensors().nest(root, parent, first_row);
  list_of(parent).insert(list_of(parent).end(), moved.begin(), moved.end());
}

std::vector<Rewriter::Touch>& Rewriter::list_of(Tensor tensor) {
  touches_.resize(tensors().count());
  return touches_[tensors().root(tensor).id];
}

void Rewriter::enter(Position op) {
  for (const Use& use : op->operands().uses) list_of(use.tensor).push_back({op, use});
}

void Rewriter::withdraw(Position op) {
  for (const Use& use : op->operands().uses)
    std::erase_if(list_of(use.tensor), [&](const Touch& touch) { return touch.op == op; });
}

// Halfway between its neighbours, while there is room.
void Rewriter::number(Position op) {
  const bool is_last = std::next(op) == ops_.end();
  const double before = op != ops_.begin() ? std::prev(op)->order : is_last ? 0 : std::next(op)->order - 2;
  const double after = is_last ? before + 2 : std::next(op)->order;
  op->order = (before + after) / 2;
  if (before < op->order && op->order < after) return;
  double next = 0;
  for (Entry& entry : ops_) entry.order = next++;
}

}  // namespace convnet
