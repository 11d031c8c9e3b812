#include "tests/support/rewritten.h"

#include "convnet/fusion/fuse.h"
#include "convnet/kernels/clock.h"
#include "convnet/ops/gather.h"
#include "convnet/plan/plan.h"
#include "convnet/plan/planner.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/pinned.h"
#include "nvmatrix/random.h"

namespace support {
namespace {

using namespace convnet;

struct RandomData {
  static constexpr const char* kName = "random_data";

  Out y;

  Operands operands() const { return {y}; }
  void run(const Launch& on) const {
    nvmatrix::fill_uniform(on.context, on[y], {1}, on[y].dtype() == DType::kInt32 ? 0 : -2, 2);
  }
};

}  // namespace

std::vector<double> after_running(const Sections& sections, const ProgramRun& run,
                                  const std::function<void(Program&)>& rewrite,
                                  const std::function<void(Program&)>& finish) {
  const Net net = make_net(sections, {.device = Device::cpu()});
  const Graph& graph = net.graph();
  std::vector<Context> streams = make_streams(run.backend == Backend::kCpu ? Device::cpu() : Device::gpu(0));
  Context& context = streams.front();
  NetMemory memory(graph, run.storage, context);
  for (int i = 0; i < std::ssize(memory.parameters); ++i) {
    const NVMatrix& values = memory.parameters[i].values;
    const bool is_vector = graph.parameters()[i].spec->is_bias;
    const double bound = is_vector ? 1 : std::sqrt(3.0 / static_cast<double>(values.rows()));
    nvmatrix::fill_uniform(context, values, {2, static_cast<std::uint32_t>(i)}, is_vector ? 0.2 : -bound, bound);
    memory.refresh_copies(context, i);
  }
  const Clock clock;
  nvmatrix::copy(context, nvmatrix::bytes_of(&clock), memory.clock);
  nvmatrix::fill(context, memory.rates, 1);
  PlanKey key{.mode = Mode::kTrain, .cases = run.cases, .due = updates_due(graph, 0)};
  if (run.features != nullptr)
    key = {.mode = Mode::kFeatures, .cases = run.cases, .node = graph.result_of(run.features)};
  Program program = make_program(graph, memory, context, key, run.cases);
  for (Op& op : program.ops) {
    if (const auto* gather = op.as<op::Gather>()) op = RandomData{gather->y};
  }
  rewrite(program);
  fuse(program, Fusion::kAll, run.backend);
  if (finish) finish(program);
  const ArenaLayout layout = lay_out(program);
  const NVMatrix arena(1, layout.bytes, DType::kUInt8, context.device());
  nvmatrix::fill(context, arena, 255);  // NaN in every type
  Plan plan(std::move(program), layout, arena, streams, {run.backend});
  plan.launch();
  if (run.features != nullptr) return nvmatrix::to_vector<double>(context, plan.result());
  std::vector<double> all;
  for (const ParameterMemory& parameter : memory.parameters)
    std::ranges::copy(nvmatrix::to_vector<double>(context, parameter.values), std::back_inserter(all));
  return all;
}

}  // namespace support
