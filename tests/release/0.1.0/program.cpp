// A program as it was written against this release. It prints what it saw, which the release printed as program.txt.
#include <convnet/convnet.h>
#include <cudaconv/neuron.h>
#include <nvmatrix/copy.h>
#include <nvmatrix/elementwise.h>
#include <nvmatrix/kernel/philox.h>

#include <iostream>

namespace {

using namespace convnet;

constexpr const char* kConfig = R"([net]
version=3
[data]
type=data
dataIdx=0
[labels]
type=data
dataIdx=1
[out]
type=fc
inputs=data
outputs=2
initW=0.1
epsW=linear[base=0.5;tgtFactor=4]
[probs]
type=softmax
inputs=out
[cost]
type=cost.logreg
inputs=labels,probs
)";

std::shared_ptr<const Dataset> make_batch(int number) {
  std::vector<NVMatrix> inputs;
  inputs.emplace_back(6, 2);
  inputs.emplace_back(6, 1, DType::kInt32);
  for (Index i = 0; i < 6; ++i) {
    inputs[0].data<float>()[i * inputs[0].stride()] = i % 2 == 0 ? 1 : -1;
    inputs[0].data<float>()[i * inputs[0].stride() + 1] = static_cast<float>(i - number) / 4;
    inputs[1].data<std::int32_t>()[i * inputs[1].stride()] = static_cast<std::int32_t>(i % 2);
  }
  return std::make_shared<Dataset>(std::move(inputs));
}

struct Provider final : BatchProvider {
  std::shared_ptr<const Dataset> load(Position position, bool /*test*/) override { return make_batch(position.batch); }
};

struct Printer final : TrainObserver {
  void on_start(Position position, double progress, Index cases) override {
    std::cout << "start " << position.epoch << ' ' << position.batch << ' ' << progress << ' ' << cases << '\n';
  }
  void on_trained(const CostReport& costs) override { std::cout << "trained " << costs.sums[0].numbers[0] << '\n'; }
  void on_tested(const CostReport& costs) override { std::cout << "tested " << costs.sums[0].numbers[0] << '\n'; }
  void on_saved(const std::filesystem::path& file) override { std::cout << "saved " << file.string() << '\n'; }
  void on_end() override { std::cout << "end\n"; }
};

void train() {
  const std::shared_ptr<Team> team = Team::alone();
  const RunOptions run{.precision = "fp64", .team = team};
  Net net(read_config({"net.cfg", kConfig}, {}), {Shape::flat(2), Shape::flat(1)}, {.batch_size = 4, .run = run});
  std::cout << "rank " << net.team().rank() << " of " << run.team->size() << '\n';
  Printer printer;
  fit(net, *make_batch(0), make_batch(1).get(), {.epochs = 2}, printer);

  net.reset(1);
  Provider provider;
  CheckpointFolder folder("run", 0, team.get());
  const BatchRun batches{.train_batches = {1, 2}, .test_batches = {3}, .epochs = 2, .test_freq = 3};
  train_batches(net, provider, batches, folder, printer);
  const Net again(read_checkpoint(folder.last_saved()), run);
  std::cout << "done " << batches_done(batches, again.record().position) << ' ' << again.step() << '\n';
}

void mask_a_result() {
  Context context(Device::cpu());
  const std::vector<float> values{3, 4}, signs{1, -1};
  const NVMatrix x = clone(context, NVMatrix::wrap(values.data(), 1, 2)), y = clone(context, x);
  const NVMatrix gate = clone(context, NVMatrix::wrap(signs.data(), 1, 2));
  const cudaconv::Neuron square{cudaconv::Neuron::Kind::kSquare};
  cudaconv::neuron_forward(context, square, x, {y, {.gate = &gate}});
  for (const float value : nvmatrix::to_vector<float>(context, y)) std::cout << "gated " << value << '\n';
  std::cout << "needs its input " << square.slope_needs_input() << '\n';
}

void use_templates() {
  using namespace nvmatrix;
  static_assert(std::is_same_v<Real<BFloat16>, float> && dtype_of<double>() == DType::kFloat64);
  with_float_type(DType::kBFloat16, []<class T>() { std::cout << "bytes " << sizeof(T) << '\n'; });
  const double number = 0.5;
  const NVMatrix bytes = bytes_of(&number), one = NVMatrix::wrap(&number, 1, 1);
  std::cout << concat(ceil_div(7, 2), ' ', round_up(7, 4), ' ', bit_cast<std::uint32_t>(1.0F), ' ', bytes.cols()) << ' '
            << kernel::AnyRef::of(one).get<float>(0, 0) << ' ' << kernel::to_normal<double>(1U << 31, 0) << '\n';
  const LayerSpec layer{.name = "it", .settings = {{"key", {"1", "net.cfg:2"}}}};
  try {
    Options(layer, {Key::integer("key", "a number")}, Dialect::kV3).fail("key", "too ", "small");
  } catch (const ConfigError& error) {
    std::cout << error.what() << '\n';
  }
}

}  // namespace

int main() try {
  train();
  mask_a_result();
  use_templates();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
