// The checks of conv1x1.h's functions.
#include "cudaconv/fused_conv.h"
#include "cudaconv/gpu/resident_plan.h"
#include "cudaconv/kernel/clamp.h"
#include "cudaconv/whole_images.h"

namespace cudaconv {
namespace {

using resident::Plan;

// The most that any GPU has, and so any plan can fill.
constexpr Index kAnySharedBytes = Index{228} << 10;

// A channel's packs are counted in an int, also in the longest rows.
bool has_kernels(Backend backend, const ConvShape& shape, Index cases) {
  return is_1x1(backend, shape) && cases >= 1 && shape.input.pixels() <= kMaxRows / nvmatrix::round_up(cases, 64);
}

class Call {
 public:
  Call(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights, const Normalising* before,
       const ConvOptions& options, StripLayout strips)
      : conv{context, shape, options.tile, strips},
        backend(resolve_backend(options.backend, context.device(), x.dtype())),
        x_(x) {
    shape.validate();
    if (!has_kernels(backend, shape, x.cols()))
      throw OperandError("no fused 1x1 kernel takes ", shape.kernel, " filters with stride ", shape.stride, " on ", x);
    strips.require(x);
    require_images(&x, shape.input, "x");
    require_weights(&weights, x.dtype(), "the weights");
    if (!weights.is_aligned()) throw OperandError("a fused 1x1 convolution needs aligned weights");
    if (before == nullptr) return;
    before->require(context, shape.input.channels, x.dtype());
    if (!conv1x1_applies(shape, before->neuron.kind))
      throw OperandError("the prologue of a 1x1 convolution to ", shape.output, " cannot apply this neuron");
  }

  // These pass a null.

  void require_images(const NVMatrix* images, const ImageShape& image, std::string_view role) const {
    if (images != nullptr) require_whole_rows(conv.context, *images, image, x_, named(role));
  }

  void require_weights(const NVMatrix* weights, DType dtype, std::string_view role) const {
    require(weights, conv.shape.input.channels, conv.shape.output.channels, dtype, role);
  }

  void require_sums(const NVMatrix* sums, int channels) const {
    require(sums, channels, 2 * conv1x1_sum_parts(channels), DType::kFloat32, "the sums");
  }

  void require(const NVMatrix* matrix, Index rows, Index cols, DType dtype, std::string_view role) const {
    if (matrix != nullptr) nvmatrix::require(conv.context, *matrix, rows, cols, dtype, named(role));
  }

  void count(std::string_view pass) const {
    ++conv.context.counters()[nvmatrix::concat("conv.", pass, '.', name_of(backend))];
  }

  Index shared_bytes() const { return resident::multiprocessor_bytes(x_.device()); }

  Plan chosen(const std::vector<Plan>& plans) const {
    const int index = conv.tile.value_or(0);
    if (index < 0 || index >= std::ssize(plans)) {
      throw OperandError("a fused 1x1 convolution from ", conv.shape.input, " to ", conv.shape.output, " has ",
                         plans.size(), " plans, and none with the number ", index);
    }
    return plans[index];
  }

  const resident::Conv1x1Kernels& kernels() const {
    return *(backend == Backend::kSm90 ? resident::sm90_kernels() : resident::sm80_kernels());
  }

  const ConvCall conv;
  const Backend backend;

 private:
  static std::string named(std::string_view role) { return nvmatrix::concat("a fused 1x1 convolution: ", role); }

  const NVMatrix& x_;
};

bool go_together(const Conv1x1Grads& of) {
  const auto needs = [](const void* one, const void* other) { return one == nullptr || other != nullptr; };
  return needs(of.y, of.after) && needs(of.y, of.y_corrections) && needs(of.y_corrections, of.y) &&
         needs(of.db, of.dw) && needs(of.x_sums, of.before) && needs(of.x_corrections, of.before) &&
         needs(of.addend, of.dx) && needs(of.mask, of.dx) && needs(of.signs, of.dx) &&
         (of.addend == nullptr || of.mask == nullptr) &&
         (of.after == nullptr || of.after->neuron.kind == Neuron::Kind::kIdent);
}

}  // namespace

bool is_1x1(Backend backend, const ConvShape& shape) {
  return has_long_epilogue(backend, shape) && shape.groups == 1 && shape.kernel == Extent{1, 1} &&
         shape.stride == Extent{1, 1} && shape.padding == Extent{0, 0} && shape.output.height == shape.input.height &&
         shape.output.width == shape.input.width;
}

bool has_conv1x1_forward(Backend backend, const ConvShape& shape, Index cases) {
  return has_kernels(backend, shape, cases) && !resident::forward_plans(backend, shape, kAnySharedBytes).empty();
}

bool has_conv1x1_backward(Backend backend, const ConvShape& shape, Index cases, bool through_norm) {
  return has_kernels(backend, shape, cases) &&
         !resident::backward_plans(backend, shape, through_norm, true, kAnySharedBytes).empty();
}

bool conv1x1_applies(const ConvShape& shape, Neuron::Kind kind) {
  return Clamp::is(kind) || (fits_in_prologues(kind) && shape.output.channels <= resident::kMostFiltersForAnyNeuron);
}

Index conv1x1_sum_parts(int channels) {
  constexpr int kMostWarpgroups = 144 * resident::kResidentForwardWarpgroups;  // of a large GPU
  return std::max(nvmatrix::ceil_div(kMostWarpgroups, nvmatrix::ceil_div(channels, resident::kGroupRows)), 2);
}

void conv1x1_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const Normalising* before,
                     const NVMatrix& weights, const NVMatrix& y, const NVMatrix* sums, const ConvOptions& options,
                     StripLayout strips) {
  const Call call(context, shape, x, weights, before, options, strips);
  call.require_images(&y, shape.output, "y");
  call.require_sums(sums, shape.output.channels);
  const Plan plan = call.chosen(resident::forward_plans(call.backend, shape, call.shared_bytes()));
  call.count("forward");
  call.kernels().forward(call.conv, plan, x, before, weights, y, sums);
}

void conv1x1_backward(Context& context, const ConvShape& shape, const Conv1x1Grads& grads, const ConvOptions& options,
                      StripLayout strips) {
  const Call call(context, shape, grads.x, grads.weights, grads.before, options, strips);
  const int channels = shape.input.channels, filters = shape.output.channels;
  if (!go_together(grads)) throw OperandError("conv1x1_backward cannot take these operands together");
  call.require_images(&grads.dy, shape.output, "dy");
  call.require_images(grads.y, shape.output, "y");
  call.require_images(grads.dx, shape.input, "dx");
  call.require_images(grads.addend, shape.input, "the addend");
  call.require_images(grads.mask, shape.input, "the mask");
  call.require(grads.signs, 1, grads.x.rows() * row_packs_of(grads.x), DType::kUInt8, "the signs");
  if (grads.after != nullptr) grads.after->require(context, filters, grads.x.dtype());
  call.require(grads.y_corrections, 2, filters, DType::kFloat32, "y's corrections");
  call.require(grads.x_corrections, 2, channels, DType::kFloat32, "x's corrections");
  call.require_sums(grads.x_sums, channels);
  call.require_weights(grads.dw, DType::kFloat32, "dw");
  call.require(grads.db, 1, filters, DType::kFloat32, "db");
  const Plan plan = call.chosen(
      resident::backward_plans(call.backend, shape, grads.y != nullptr, grads.dw != nullptr, call.shared_bytes()));
  if (grads.dx != nullptr) call.count("input_grad");
  if (grads.dw != nullptr) call.count("weight_grad");
  call.kernels().backward(call.conv, plan, grads);
}

}  // namespace cudaconv
