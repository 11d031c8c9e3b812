#include "convnet/plan/plan.h"

#include <array>
#include <utility>

#include "nvmatrix/gpu.h"
#include "nvmatrix/timing.h"

namespace convnet {
namespace {

namespace gpu = nvmatrix::gpu;

bool overlap(const NVMatrix& a, const NVMatrix& b) {
  const auto begin = [](const NVMatrix& m) { return reinterpret_cast<std::uintptr_t>(m.bytes()); };
  const auto end = [&](const NVMatrix& m) {
    return begin(m) + ((m.rows() - 1) * m.stride() + m.cols()) * size_of(m.dtype());
  };
  return begin(a) < end(b) && begin(b) < end(a);
}

int stream_of(const Op& op) { return static_cast<int>(op.stream); }

}  // namespace

Plan::Plan(Program program, const ArenaLayout& layout, const NVMatrix& arena, std::span<Context> streams,
           const cudaconv::ConvOptions& conv)
    : program_(std::move(program)), streams_(streams), conv_(conv) {
  for (std::size_t i = 0; i < program_.tensors.size(); ++i) {
    const TensorInfo& info = program_.tensors[i];
    matrices_.push_back(layout.offsets[i] < 0 ? info.memory.view()
                                              : NVMatrix::place(arena.data<std::uint8_t>() + layout.offsets[i],
                                                                info.rows, info.cols, info.dtype, arena.device()));
  }
  if (streams_.front().on_gpu() && !streams_.front().waits_for_kernels()) capture();
}

void Plan::capture() {
  for (const Op& op : program_.ops) {
    Context& stream = streams_[stream_of(op)];
    if (op.uses_blas) stream.blas();
    if (!op.may_read_textures || !stream.reads_textures()) continue;
    for (const Tensor input : op.inputs) {
      if (input) matrices_[input.id].texture();
    }
  }
  nvmatrix::Counters outside_plans = std::exchange(streams_.front().counters(), {});
  graph_ = gpu::capture_graph(streams_.front(), [&] { enqueue_on_streams(); });
  for (Context& stream : streams_) {
    for (const auto& [name, count] : std::exchange(stream.counters(), {})) counters_per_replay_[name] += count;
  }
  streams_.front().counters() = std::move(outside_plans);
}

// An operation waits for the last one on each other stream that touches its memory, where either of them writes.
void Plan::enqueue_on_streams() {
  Context& main = streams_.front();
  const auto mark = [&](Context& stream) {
    gpu::Handle event = gpu::make_event(main.device());
    gpu::record_event(stream, event);
    return event;
  };
  const gpu::Handle start = mark(main);
  for (Context& stream : streams_.subspan(1)) gpu::wait_for_event(stream, start);
  std::vector<gpu::Handle> finished;
  std::array<std::vector<Index>, kStreamCount> queued;
  std::array<std::array<Index, kStreamCount>, kStreamCount>
      known_done{};  // how many of a stream's operations each stream has waited for
  for (const Op& op : program_.ops) {
    const int own = stream_of(op);
    for (int other = 0; other < kStreamCount; ++other) {
      Index& done = known_done.at(own).at(other);
      for (Index count = std::ssize(queued.at(other)); other != own && count > done; --count) {
        const Index earlier = queued.at(other)[count - 1];
        if (!conflict(program_.ops[earlier], op)) continue;
        gpu::wait_for_event(streams_[own], finished[earlier]);
        done = count;
      }
    }
    run(op, streams_[own]);
    queued.at(own).push_back(std::ssize(finished));
    finished.push_back(mark(streams_[own]));
  }
  for (Context& stream : streams_.subspan(1)) gpu::wait_for_event(main, mark(stream));
}

bool Plan::conflict(const Op& earlier, const Op& later) const {
  bool found = false;
  Op::for_each_tensor(earlier, [&](Tensor a, bool a_written) {
    Op::for_each_tensor(later, [&](Tensor b, bool b_written) {
      found = found || ((a_written || b_written) && overlap(matrices_[a.id], matrices_[b.id]));
    });
  });
  return found;
}

void Plan::run(const Op& op, Context& context) const {
  try {
    op.run(OpCall(context, conv_, op, matrices_));
  } catch (const nvmatrix::OperandError& error) {
    throw nvmatrix::OperandError(op.label, ": ", error.what());
  } catch (const RankError&) {
    throw;
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(op.label, ": ", error.what());
  } catch (const DeviceError& error) {
    throw DeviceError(op.label, ": ", error.what());
  }
}

void Plan::launch() {
  if (graph_) {
    gpu::launch_graph(streams_.front(), graph_);
    ++replays_;
  } else {
    for (const Op& op : program_.ops) run(op, streams_.front());
  }
}

int Plan::find_node(const std::function<bool(const NVMatrix&)>& is_wrong) {
  int found = -1;
  for (const Op& op : program_.ops) {
    run(op, streams_.front());  // to the end, since other ranks may be waiting for the rest
    const bool is_earlier = op.node >= 0 && (found < 0 || op.node < found);
    if (is_earlier && op.result.tensor && is_wrong(matrices_[op.result.tensor.id])) found = op.node;
  }
  return found;
}

void Plan::rehearse() {
  Context& main = streams_.front();
  const nvmatrix::Counters before = main.counters();
  for (const Op& op : program_.ops) {
    if (op.as<meaning::Exchange>() != nullptr) run(op, main);
  }
  main.counters() = before;
  main.synchronize();
}

std::vector<OpTime> Plan::time_ops() {
  streams_.front().synchronize();
  std::vector<OpTime> times;
  for (const Op& op : program_.ops) {
    Context& stream = streams_[stream_of(op)];
    times.push_back({op.label, nvmatrix::Timer(stream, [&] { run(op, stream); }).seconds()});
  }
  return times;
}

void Plan::add_counters(nvmatrix::Counters& counters) const {
  for (const auto& [name, count] : counters_per_replay_) counters[name] += count * replays_;
}

}  // namespace convnet
