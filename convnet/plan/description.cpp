#include "convnet/plan/description.h"

#include <array>

#include "convnet/ops/pointwise.h"
#include "convnet/plan/arena.h"
#include "convnet/plan/channels_last/stretch.h"
#include "convnet/plan/planner.h"

namespace convnet {
namespace {

constexpr std::array<const char*, kStreamCount> kStreamNames = {"main",    "branches", "weights0",      "weights1",
                                                                "sums",    "network",  "after_network", "chains0",
                                                                "chains1", "chains2",  "chains3"};

OpDescription describe(const Op& op, const Tensors& tensors) {
  OpDescription described{
      op.label,          std::string(op.name()), {}, {}, kStreamNames.at(static_cast<int>(op.stream)),
      op.flops(tensors), op.bytes(tensors)};
  if (const auto* pointwise = op.as<op::Pointwise>()) described.name = name_of(pointwise->step);
  const Operands operands = op.operands();
  if (operands.source != nullptr) {
    for (const Step& step : operands.source->before) described.prologue.push_back(name_of(step));
  }
  if (operands.result != nullptr) {
    if (operands.result->accumulate) described.epilogue.emplace_back("accumulate");
    for (const Step& step : operands.result->after) described.epilogue.push_back(name_of(step));
  }
  return described;
}

OpDescription describe(const channels_last::Stage& stage, const channels_last::Values& values, const Tensors& tensors) {
  const Index bytes = stage.weight_bytes(tensors) + stage.bytes_per_case(values) * values[stage.output].cases;
  return {stage.label,          std::string(stage.name()), {},   stage.step_names(),
          kStreamNames.front(), stage.flops(values),       bytes};
}

PlanDescription describe(const Program& program, const ArenaLayout& layout) {
  PlanDescription described{{}, layout.bytes};
  for (const Op& op : program.ops) {
    if (const auto* stretch = op.as<channels_last::Stretch>()) {
      for (const channels_last::Stage& stage : stretch->stages)
        described.ops.push_back(describe(stage, *stretch->values, program.tensors));
    } else {
      described.ops.push_back(describe(op, program.tensors));
    }
  }
  return described;
}

}  // namespace

PlanDescription describe_plan(const Graph& graph, const DescribeOptions& options) {
  require_batch_size(options.cases);
  Context context(Device::cpu());
  NetMemory memory = NetMemory::without_parameters(graph, options.storage, context);
  PlanKey key{.mode = Mode::kTest, .cases = options.cases, .views = {}, .due = {}};
  if (options.training) {
    key.mode = Mode::kTrain;
    key.due = updates_due(graph, 0);
  }
  const Program program =
      make_fused_program(graph, memory, context, key, options.cases, options.fusion, options.backend);
  return describe(program, lay_out(program));
}

PlanDescription describe_subnet(const Graph& graph, const Ports& ports, Backend backend, DType storage) {
  Context context(Device::cpu());
  const Program program =
      make_subnet_program(graph, ports, storage, context, NVMatrix(1, 1, DType::kUInt8), Fusion::kAll, backend);
  return describe(program, lay_out(program, find_pause(program)));
}

}  // namespace convnet
