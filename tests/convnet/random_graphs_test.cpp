// Seeded random graphs, with branches, joins, repeated inputs and several costs: the planner's accumulation, fusion,
// arena and streams have to get all of them right.
#include <random>

#include "convnet/config/text.h"
#include "convnet/fusion/padding.h"
#include "convnet/plan/few_cases/layouts.h"
#include "convnet/plan/ragged_strips.h"
#include "convnet/train/gradient_check.h"
#include "nvmatrix/copy.h"
#include "tests/support/rewritten.h"

namespace convnet {
namespace {

using namespace support;

constexpr int kGraphs = 60;

// Later mixes add layers to the earlier ones, so that each keeps its own graphs.
enum class Mix : std::uint8_t { kPlain, kBatchNorms, kConcats, kSlices, kGates };

class GraphMaker {
 public:
  /// Convolutions have a multiple of `filter_step` filters.
  GraphMaker(int seed, Mix mix, int filter_step = 1) : random_(seed), mix_(mix), filter_step_(filter_step) {}

  Sections make() {
    add({"", 2 * filter_step_, 6},
        concat("type=conv inputs=images filters=", 2 * filter_step_, " filterSize=3 padding=1 initW=0.2"));
    for (int count = pick(3, 9); count > 0; --count) add_random_layer();
    std::vector<std::string> ends;
    for (const Image& image : images_) {
      if (!image.used || pick(0, 5) == 0) ends.push_back(image.name);
    }
    sections_.push_back("out type=fc outputs=4 initW=0.1 inputs=" + join(ends, ","));
    sections_.emplace_back("probs type=softmax inputs=out");
    sections_.emplace_back("cost type=cost.logreg inputs=labels,probs");
    if (pick(0, 1) == 0)
      sections_.push_back("extra type=cost.sum2 coeff=0.01 inputs=" + (pick(0, 1) == 0 ? "probs" : take().name));
    return sections_;
  }

 private:
  struct Image {
    std::string name;
    int channels, side;
    bool used = false;
  };

  int pick(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  Image take() {
    Image& image = images_[pick(0, 1) == 0 ? images_.size() - 1 : pick(0, static_cast<int>(images_.size()) - 1)];
    image.used = true;
    return image;
  }

  // Perhaps `like` itself.
  Image take_matching(const Image& like, bool same_channels) {
    for (Image& image : images_) {
      if (image.side != like.side || (same_channels && image.channels != like.channels) || pick(0, 1) == 0) continue;
      image.used = true;
      return image;
    }
    return like;
  }

  void add(Image image, const std::string& keys) {
    image.name = concat("layer", images_.size());
    image.used = false;
    sections_.push_back(concat(image.name, ' ', keys,
                               std::array{"", "", " neuron=relu", " neuron=relu", " neuron=tanh[1,1]"}.at(pick(0, 4))));
    images_.push_back(image);
  }

  // Ranges that may overlap or leave gaps, in any order.
  void add_slices(const Image& in) {
    for (int count = pick(1, 3); count > 0; --count) {
      const int start = pick(0, in.channels - 1);
      const int end = pick(start + 1, in.channels);
      add({"", end - start, in.side}, concat("type=slice inputs=", in.name, " start=", start, " end=", end));
    }
  }

  void add_resizing(const Image& in) {
    const int side = pick(2, 7);
    const char* keys = side > in.side
                           ? std::array{"interpolate", "interpolate mode=bilinear"}.at(pick(0, 1))
                           : std::array{"adaptivepool pool=avg", "adaptivepool pool=max", "crop"}.at(pick(0, 2));
    add({"", in.channels, side}, concat("type=", keys, " inputs=", in.name, " sizeX=", side));
  }

  void add_same_size(const Image& in) {
    const std::array<std::string, 8> choices = {"prelu",
                                                in.side > 1 ? "groupnorm groups=1" : "prelu sharedSlope=1",
                                                concat("shuffle groups=", in.channels % 2 == 0 ? 2 : 1),
                                                "layernorm epsilon=0.1",
                                                "grn initScale=0.5",
                                                "scale initScale=0.7",
                                                "droppath keep=0.8",
                                                "eltprod"};
    const std::string& keys = choices.at(pick(0, 7));
    add(in, concat("type=", keys, " inputs=", in.name, keys == "eltprod" ? ',' + take_matching(in, true).name : ""));
  }

  // Its result is for the next layer alone.
  std::string add_inner(const std::string& keys) {
    std::string name = concat("inner", sections_.size());
    sections_.push_back(name + ' ' + keys);
    return name;
  }

  void add_gated_layer(const Image& in) {
    const std::string from = " inputs=" + in.name;
    switch (pick(0, 6)) {
      case 0: {
        const std::string x = pick(0, 1) == 0 ? in.name : add_inner("type=batchnorm neuron=silu" + from);
        const std::string means = add_inner("type=pool pool=avg sizeX=0 inputs=" + x);
        const std::string gate =
            add_inner(concat("type=fc initW=1 neuron=logistic outputs=", in.channels, " inputs=", means));
        return add(in, concat("type=eltprod inputs=", gate, ',', x));
      }
      case 1: return add(in, concat("type=eltprod", from, ',', take_matching(in, true).name));
      case 2: {  // two unbounded gates in a row would diverge
        const std::string gate = add_inner("type=conv filters=1 filterSize=1 initW=0.5 neuron=logistic" + from);
        return add(in, concat("type=eltprod", from, ',', gate));
      }
      case 3: {
        const std::array<std::string, 2> both{"type=scale initScale=0.8", "type=droppath keep=0.7"};
        const int first = pick(0, 1);
        const std::string branch = add_inner(both.at(1 - first) + " inputs=" + add_inner(both.at(first) + from));
        return add(in, concat("type=eltsum inputs=", branch, ',', take_matching(in, true).name));
      }
      case 4:  // straight before a batch norm, its parameters would have no gradient to compare
        return add(in, "type=pass inputs=" + add_inner("type=layernorm epsilon=0.1 initB=0.1 neuron=silu" + from));
      case 5: return add(in, "type=grn initScale=0.5 initB=0.1" + from);
      default: {
        const int stride = in.side > 4 ? 1 : 2;
        return add({"", 3, in.side * stride},
                   concat("type=convtranspose filters=3 filterSize=3 padding=1 initW=0.3 initB=0.1 stride=", stride,
                          " outputPadding=", stride - 1, from));
      }
    }
  }

  void add_random_layer() {
    const Image in = take();
    if (mix_ == Mix::kSlices) {
      const int kind = pick(0, 7);
      if (kind < 2) return add_slices(in);
      if (kind < 3) return add_resizing(in);
      if (kind < 5) return add_same_size(in);
    }
    const int size = pick(1, std::min(in.side, 3));
    const int stride = pick(1, size);
    const int padding = pick(0, 1);
    const int filters = pick(1, 9) * filter_step_;
    const std::string from = " inputs=" + in.name;
    if (mix_ >= Mix::kGates && pick(0, 2) > 0) return add_gated_layer(in);
    if (mix_ >= Mix::kConcats && pick(0, 1) == 0) {
      Image joined = in;
      std::string inputs = from;
      for (int more = pick(0, 3); more > 0 && joined.channels < 20; --more) {
        const Image other = take_matching(in, false);
        joined.channels += other.channels;
        inputs += ',' + other.name;
      }
      return add(joined, "type=concat" + inputs);
    }
    if (mix_ >= Mix::kBatchNorms && pick(0, 2) == 0) {
      add(in, "type=batchnorm" + from);
      if (pick(0, 1) == 0) return;
      images_.back().used = true;
      return add(in, concat("type=eltsum inputs=", images_.back().name, ',', take_matching(in, true).name));
    }
    switch (pick(0, 7)) {
      case 0:
      case 1:
        return add({"", filters, (in.side + 2 * padding - size) / stride + 1},
                   concat(pick(0, 2) == 0 ? "type=local" : "type=conv", from, " initW=0.3 initB=0.1 filters=", filters,
                          " filterSize=", size, " stride=", stride, " padding=", padding));
      case 2:
        return add({"", in.channels, (in.side - size) / stride + 1},
                   concat("type=pool", from, pick(0, 1) == 0 ? " pool=max" : " pool=avg", " sizeX=", size,
                          " stride=", stride));
      case 3:
        return add(in, concat("type=", std::array{"cmrnorm", "rnorm", "cnorm"}.at(pick(0, 2)), from,
                              " scale=0.5 pow=0.75 size=", size));
      case 4:
        return add(
            in,
            concat("type=", std::array{"dropout keep=0.8", "href", "blur filterSize=3 stdev=1"}.at(pick(0, 2)), from));
      case 5:
      case 6: return add(in, concat("type=eltsum coeffs=0.7,-0.4", from, ',', take_matching(in, true).name));
      default: {
        const Image other = take_matching(in, false);
        return add({"", in.channels + other.channels, in.side}, concat("type=concat", from, ',', other.name));
      }
    }
  }

  std::mt19937 random_;
  Mix mix_;
  int filter_step_;
  std::vector<Image> images_;
  Sections sections_;
};

template <class Check>
void for_each_graph(const Check& check, Mix mix = Mix::kPlain, int filter_step = 1) {
  for (int seed = 0; seed < (mix >= Mix::kConcats && mix != Mix::kGates ? 5 : 1) * kGraphs; ++seed) {
    const Sections sections = GraphMaker(seed, mix, filter_step).make();
    SCOPED_TRACE(concat("seed ", seed, ":\n", join(sections, "\n")));
    check(sections);
  }
}

void expect_fusion_changes_nothing(Device device, Fusion fusion, const char* precision,
                                   const std::vector<Mix>& mixes = {Mix::kPlain, Mix::kBatchNorms, Mix::kConcats}) {
  const auto check = [&](const Sections& sections) {
    EXPECT_TRUE(after_training(sections, {.device = device, .precision = precision, .fusion = fusion}) ==
                after_training(sections, {.device = device, .precision = precision, .fusion = Fusion::kNone}));
  };
  for (const Mix mix : mixes) for_each_graph(check, mix);
}

TEST(RandomGraphs, GradientsMatchCentralDifferences) { for_each_graph(expect_right_gradients); }

TEST(RandomGraphs, FusionChangesNoBitOnTheCpu) {
  expect_fusion_changes_nothing(Device::cpu(), Fusion::kAll, "fp32");
  expect_fusion_changes_nothing(Device::cpu(), Fusion::kExact, "fp32", {Mix::kSlices});
  expect_fusion_changes_nothing(Device::cpu(), Fusion::kExact, "bf16", {Mix::kGates});
}

TEST(RandomGraphs, TheCpuPredictsAsInFloat64) {
  for (const Mix mix : {Mix::kSlices, Mix::kGates}) for_each_graph(expect_right_predictions, mix);
}

TEST(RandomGraphs, FusionChangesNoBitOnTheGpu) {
  NEEDS_GPU();
  expect_fusion_changes_nothing(Device::gpu(0), Fusion::kAll, "fp32");
  expect_fusion_changes_nothing(Device::gpu(0), Fusion::kExact, "bf16");
  expect_fusion_changes_nothing(Device::gpu(0), Fusion::kExact, "bf16", {Mix::kSlices});
}

// A sum's order shows only in the last bits of float64.
TEST(RandomGraphs, FusionKeepsTheResultsOfGatedBlocks) {
  const auto check = [](const Sections& sections) {
    const auto trained = [&](Fusion fusion) {
      return after_training(sections, {.device = Device::cpu(), .precision = "fp64", .fusion = fusion});
    };
    const auto plain = trained(Fusion::kNone);
    EXPECT_TRUE(trained(Fusion::kExact) == plain);
    for (const auto& [name, values] : trained(Fusion::kAll)) {
      for (std::size_t i = 0; i < values.size(); ++i)
        ASSERT_NEAR(values[i], plain.at(name)[i], 1e-9 * (1 + std::abs(values[i]))) << name;
    }
  };
  for_each_graph(check, Mix::kGates);
}

TEST(RandomGraphs, GatedBlocksAgreeOnTheGpu) {
  NEEDS_GPU();
  const auto check = [](const Sections& sections) {
    const auto trained = [&](Fusion fusion) {
      return after_training(sections, {.device = Device::gpu(0), .precision = "bf16", .fusion = fusion});
    };
    EXPECT_TRUE(trained(Fusion::kExact) == trained(Fusion::kNone));
    expect_agreement(sections, {.device = Device::gpu(0), .precision = "fp32"}, 1e-4);
  };
  for_each_graph(check, Mix::kGates);
}

TEST(RandomGraphs, FusionOnTensorCoresChangesOnlyTheRounding) {
  NEEDS_GPU();
  for_each_graph(expect_fusion_changes_only_rounding);
}

void expect_layout_changes_little(const Sections& sections, const ProgramRun& run,
                                  const std::function<bool(Program&)>& rewrite, double tolerance) {
  const GradientCheck pair{"", after_running(sections, run, [](Program& /*program*/) {}),
                           after_running(sections, run, [&](Program& program) { EXPECT_TRUE(rewrite(program)); })};
  EXPECT_LT(pair.relative_error(), tolerance);
}

TEST(RandomGraphs, StripsGiveTheSameStep) {
  for (const int strips : {2, 3}) {
    const auto check = [&](const Sections& sections) {
      expect_layout_changes_little(
          sections, {Backend::kCpu, DType::kFloat64, strips - 1},
          [&](Program& program) { return few_cases::fold_into_strips(program, strips); }, 1e-9);
    };
    for (const Mix mix : {Mix::kSlices, Mix::kGates}) for_each_graph(check, mix);
  }
}

// The bias gradients and the sums of weight gradients are in float32, and only their order can change.
TEST(RandomGraphs, PaddingTakenAsCasesAddsNothing) {
  const auto check = [](const Sections& sections) {
    const ProgramRun run{Backend::kCpu, DType::kBFloat16, 11};
    const auto nothing = [](Program& /*program*/) {};
    const GradientCheck pair{"", after_running(sections, run, nothing),
                             after_running(sections, run, nothing, take_padding_as_cases)};
    EXPECT_LT(pair.relative_error(), 1e-5);
  };
  for (const Mix mix : {Mix::kBatchNorms, Mix::kConcats}) for_each_graph(check, mix);
}

// Only the order of sums changes, which now and then moves a value across a rounding.
void expect_strips_change_little(Backend backend) {
  int moved = 0;
  for (const cudaconv::StripLayout layout : {cudaconv::StripLayout{2, 11}, {3, 24}}) {
    const auto check = [&](const Sections& sections) {
      const ProgramRun run{backend, DType::kBFloat16, layout.cases};
      const auto nothing = [](Program& /*program*/) {};
      const auto move = [&](Program& program) {
        if (backend == Backend::kCpu) take_padding_as_cases(program);  // elsewhere fusion has
        moved += move_to_strips(program, layout, backend) ? 1 : 0;
      };
      const GradientCheck pair{"", after_running(sections, run, nothing), after_running(sections, run, nothing, move)};
      EXPECT_LT(pair.relative_error(), 0x1p-8);
    };
    for_each_graph(check, layout.count == 2 ? Mix::kSlices : Mix::kBatchNorms);
  }
  EXPECT_GT(moved, kGraphs);
}

TEST(RandomGraphs, RaggedStripsGiveTheSameStepOnTheCpu) { expect_strips_change_little(Backend::kCpu); }

TEST(RandomGraphs, RaggedStripsGiveTheSameStepOnSm90) {
  NEEDS_GPU();
  if (cudaconv::resolve_backend(Backend::kAuto, Device::gpu(0), DType::kBFloat16) != Backend::kSm90)
    GTEST_SKIP() << "needs sm90";
  expect_strips_change_little(Backend::kSm90);
}

// Where the order of a sum moves a value across a rounding, it changes by 2^-8 of itself.
TEST(RandomGraphs, ChannelPacksGiveTheSamePredictions) {
  NEEDS_GPU();
  const Backend backend = cudaconv::resolve_backend(Backend::kAuto, Device::gpu(0), DType::kBFloat16);
  if (backend == Backend::kSimt) GTEST_SKIP() << "needs tensor cores";
  const auto check = [&](const Sections& sections) {
    expect_layout_changes_little(sections, {backend, DType::kBFloat16, 3, "out"}, few_cases::pack_channels, 0x1p-6);
  };
  for (const Mix mix : {Mix::kSlices, Mix::kGates}) for_each_graph(check, mix, 8);
}

TEST(RandomGraphs, TheGpuAgreesWithTheCpu) {
  NEEDS_GPU();
  for_each_graph([](const Sections& sections) {
    expect_agreement(sections, {.device = Device::gpu(0), .precision = "fp32"}, 1e-4);
  });
}

}  // namespace
}  // namespace convnet
