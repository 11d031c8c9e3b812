#include "convnet/plan/routing.h"

#include "convnet/plan/layer_pass.h"
#include "cudaconv/neuron.h"
#include "nvmatrix/copy.h"

namespace convnet {
namespace {

constexpr const char* kSentBytes = "network.sent_bytes";

// Some columns of this rank's result.
struct Piece {
  Tensor tensor;
  Index first;
};

NVMatrix columns_for(const NVMatrix& whole, Index first, const NVMatrix& piece) {
  return whole.slice_cols(first, first + piece.cols());
}

// From the layout `have` to the layout `want`. Returns the pieces of this rank's part, in the order of their senders.
std::vector<Piece> route(Draft& draft, const std::string& label, Tensor tensor, const Layout& have,
                         const Layout& want) {
  ProcessGroup& world = *draft.memory.world;
  const int own = world.rank();
  const TensorInfo& info = draft.program.tensors.at(tensor.id);
  const auto cut = [&](CaseRange cases) {
    return draft.part_of(tensor, {cases.first - have[own].first, cases.count}, info.dtype);
  };
  std::vector<Piece> pieces;
  std::vector<Tensor> sent, received;
  std::vector<int> receivers, senders;
  for (int peer = 0; peer < world.size(); ++peer) {
    const CaseRange coming = have[peer].overlap(want[own]);
    const CaseRange going = have[own].overlap(want[peer]);
    if (coming.count > 0) {
      const Tensor piece = peer == own ? cut(coming) : draft.program.add_tensor(info.rows, coming.count, info.dtype);
      pieces.push_back({piece, coming.first - want[own].first});
    }
    if (peer == own) continue;
    if (coming.count > 0) {
      received.push_back(pieces.back().tensor);
      senders.push_back(peer);
    }
    if (going.count > 0) {
      sent.push_back(cut(going));
      receivers.push_back(peer);
    }
  }
  if (sent.empty() && received.empty()) return pieces;
  Op& op = draft.add_plain(label, {}, sent, [&world, receivers, senders](const OpCall& call) {
    std::vector<Transport::Transfer> transfers;
    for (int i = 0; i < std::ssize(receivers); ++i) {
      transfers.push_back({receivers[i], &call.in(i), true});
      call.context.counters()[kSentBytes] += Transport::bytes(call.in(i));
    }
    for (int i = 0; i < std::ssize(senders); ++i) transfers.push_back({senders[i], &call.side(i), false});
    world.exchange(call.context, transfers);
  });
  op.side_results = std::move(received);
  op.stream = Stream::kNetwork;
  op.meaning = meaning::Exchange{};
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
  const Tensor whole = draft.program.add_tensor(producer.info().output.size(), draft.columns(wanted), state.dtype);
  if (pieces.empty()) return whole;
  Op& op = draft.add_plain(producer.name + ".join", {whole}, {}, [pieces](const OpCall& call) {
    for (int i = 0; i < std::ssize(pieces); ++i)
      nvmatrix::copy(call.context, call.in(i), columns_for(call.out(), pieces[i].first, call.in(i)));
  });
  for (const Piece& piece : pieces) op.inputs.push_back(piece.tensor);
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
    state.grad = draft.add_zeros(draft.program.tensors[part.id].rows, draft.columns(state.layout), draft.memory.storage,
                                 Stream::kMain);
  }
  for (const auto& [tensor, first] : pieces) {
    draft.add_plain(label, {state.grad, true}, {tensor}, [first = first](const OpCall& op) {
      cudaconv::affine(op.context, op.in(0), 1, nullptr,
                       {columns_for(op.out(), first, op.in(0)), {.accumulate = true}});
    });
  }
}

void add_sum_over(Draft& draft, const Ranks& group, std::string label, std::vector<Tensor> tensors) {
  ProcessGroup& world = *draft.memory.world;
  Op& op = draft.add_plain(std::move(label), {}, {}, [&world, group, count = std::ssize(tensors)](const OpCall& call) {
    std::vector<const NVMatrix*> matrices;
    Index bytes = 0;
    for (int i = 0; i < count; ++i) bytes += Transport::bytes(*matrices.emplace_back(&call.side(i)));
    // What a ring sends, which is the least that any all-reduce can.
    call.context.counters()[kSentBytes] += 2 * bytes * (std::ssize(group) - 1) / std::ssize(group);
    ++call.context.counters()["network.sums"];
    world.sum(call.context, group, matrices);
  });
  op.side_results = std::move(tensors);
  op.stream = Stream::kNetwork;
}

}  // namespace convnet
