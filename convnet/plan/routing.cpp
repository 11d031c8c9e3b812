#include "convnet/plan/routing.h"

#include "convnet/ops/network.h"
#include "convnet/plan/node_pass.h"

namespace convnet {
namespace {

// Some columns of this rank's result.
struct Piece {
  Tensor tensor;
  Index first;
};

// From the layout `have` to the layout `want`. Returns the pieces of this rank's part, in the order of their senders.
std::vector<Piece> route(Draft& draft, const std::string& label, Tensor tensor, const Layout& have,
                         const Layout& want) {
  ProcessGroup& world = *draft.memory.world;
  const int own = world.rank();
  const TensorInfo& info = draft.program.tensors[tensor];
  const auto cut = [&](CaseRange cases) {
    return draft.part_of(tensor, {cases.first - have[own].first, cases.count}, info.dtype);
  };
  std::vector<Piece> pieces;
  op::Exchange exchange{&world};
  for (int peer = 0; peer < world.size(); ++peer) {
    const CaseRange coming = have[peer].overlap(want[own]);
    const CaseRange going = have[own].overlap(want[peer]);
    if (coming.count > 0) {
      const Tensor piece = peer == own ? cut(coming) : draft.program.tensors.add(info.rows, coming.count, info.dtype);
      pieces.push_back({piece, coming.first - want[own].first});
    }
    if (peer == own) continue;
    if (coming.count > 0) {
      exchange.received.emplace_back(pieces.back().tensor);
      exchange.senders.push_back(peer);
    }
    if (going.count > 0) {
      exchange.sent.emplace_back(cut(going));
      exchange.receivers.push_back(peer);
    }
  }
  if (!exchange.sent.empty() || !exchange.received.empty()) draft.add(label, std::move(exchange), Stream::kNetwork);
  return pieces;
}

// Each rank takes its own cases from the data, so they never travel.
Tensor gather_data(Draft& draft, int node, const Layout& wanted) {
  Draft::NodeState whole = draft.nodes[node];
  draft.nodes[node].layout = wanted;
  const Tensor value = add_forward(draft, node);
  draft.nodes[node] = std::move(whole);
  return value;
}

Tensor assemble(Draft& draft, int node, const Layout& wanted) {
  const Draft::NodeState& state = draft.nodes[node];
  const Node& producer = draft.graph.nodes()[node];
  if (!state.value) return gather_data(draft, node, wanted);
  const Draft::Scope scope(draft, {});
  const std::vector<Piece> pieces = route(draft, producer.name + ".send", state.value, state.layout, wanted);
  if (pieces.size() == 1) return pieces.front().tensor;
  const Tensor whole = draft.program.tensors.add(producer.info().output.size(), draft.columns(wanted), state.dtype);
  if (pieces.empty()) return whole;
  op::JoinColumns join{{}, {}, whole};
  for (const Piece& piece : pieces) {
    join.pieces.emplace_back(piece.tensor);
    join.firsts.push_back(piece.first);
  }
  draft.add(producer.name + ".join", std::move(join));
  return whole;
}

}  // namespace

Tensor fetch_values(Draft& draft, int node, const Layout& wanted) {
  const Draft::NodeState& state = draft.nodes[node];
  if (state.value && state.layout == wanted) return state.value;
  const std::pair key(state.value.id, wanted);
  if (const auto known = state.fetched.find(key); known != state.fetched.end()) return known->second;
  const Tensor fetched = assemble(draft, node, wanted);
  return draft.nodes[node].fetched[key] = fetched;
}

void return_gradient(Draft& draft, int node, Tensor part, const Layout& held) {
  Draft::NodeState& state = draft.nodes[node];
  const std::string label = draft.graph.nodes()[node].name + ".return_grad";
  const Draft::Scope sending(draft, {});
  const std::vector<Piece> pieces = route(draft, label, part, held, state.layout);
  const Draft::Scope adding(draft, {.is_elsewhere = draft.own(state.layout).count == 0});
  if (!state.grad) {
    state.grad = draft.add_zeros(draft.program.tensors[part].rows, draft.columns(state.layout), draft.memory.storage,
                                 Stream::kMain);
  }
  for (const auto& [tensor, first] : pieces) draft.add(label, op::AddToColumns{tensor, first, state.grad});
}

}  // namespace convnet
