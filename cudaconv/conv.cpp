#include "cudaconv/conv.h"

#include <algorithm>
#include <array>

#include "cudaconv/dense_layouts.h"
#include "cudaconv/gpu/gathering_tile.h"
#include "cudaconv/kernel/clamp.h"
#include "cudaconv/sm80/depthwise_kernels.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/compatibility.h"

namespace cudaconv {
namespace {

constexpr std::array<std::string_view, 5> kBackendNames = {"auto", "cpu", "simt", "sm80", "sm90"};

const ConvBackend* implementation(Backend backend) {
  switch (backend) {
    case Backend::kSimt: return simt_backend();
    case Backend::kSm80: return sm80_backend();
    case Backend::kSm90: return sm90_backend();
    default: return cpu_backend();
  }
}

// Empty if the back end can run on such a GPU.
std::string_view obstacle(Backend backend, int capability, const nvmatrix::CudaStatus& build, DType dtype) {
  if (backend == Backend::kCpu) return "it needs the device cpu";
  if (backend == Backend::kSimt) return dtype == DType::kFloat64 ? "float64 convolutions run on the CPU only" : "";
  if (backend == Backend::kSm80 && capability < 80) return "it needs a GPU of capability 8.0 or more";
  if (backend == Backend::kSm90 && capability != 90) return "it needs a GPU of capability 9.0";
  const bool has_code = backend == Backend::kSm80
                            ? has_code_for(build, capability, 80)
                            : std::ranges::count(build.architectures, nvmatrix::Architecture{90}) > 0;
  if (!has_code) return "the build left out its architectures";
  return dtype == DType::kBFloat16 ? "" : "it needs bf16";
}

const ConvBackend& choose(Context& context, const ConvShape& shape, std::string_view pass, const ConvOptions& options,
                          DType dtype) {
  const Backend backend = resolve_backend(options.backend, context.device(), dtype);
  const std::string_view name = shape.is_depthwise() ? "depthwise" : name_of(backend);
  ++context.counters()[nvmatrix::concat(shape.local ? "local." : "conv.", pass, '.', name)];
  if (!shape.is_depthwise()) return *implementation(backend);
  if (backend == Backend::kCpu) return *cpu_depthwise_backend();
  return *(backend == Backend::kSm80 || backend == Backend::kSm90 ? sm80::tiled_depthwise_backend()
                                                                  : depthwise_backend());
}

void require_weights(const Context& context, const ConvShape& shape, const NVMatrix& weights, DType dtype,
                     std::string_view role) {
  nvmatrix::require(context, weights, shape.weight_rows(), shape.output.channels, dtype, role);
}

void require_forward_inputs(const Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights,
                            const NVMatrix* bias) {
  shape.validate();
  require_images(context, x, shape.input, x, "conv_forward: x");
  require_weights(context, shape, weights, x.dtype(), "conv_forward: the weights");
  if (bias == nullptr) return;
  const Index count = bias->size() == shape.output.size() ? shape.output.size() : shape.output.channels;
  nvmatrix::require(context, *bias, 1, count, real_dtype(x.dtype()), "conv_forward: the bias");
}

void require_gradient_images(const Context& context, const ConvShape& shape, const NVMatrix& dy, const Output& dx) {
  shape.validate();
  require_images(context, dy, shape.output, dy, "conv_input_grad: dy");
  require_output(context, dx, shape.input, dy, "conv_input_grad: dx");
}

void require_weight_grad(const Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                         const NVMatrix& dw) {
  shape.validate();
  require_images(context, x, shape.input, x, "conv_weight_grad: x");
  require_images(context, dy, shape.output, x, "conv_weight_grad: dy");
  require_weights(context, shape, dw, real_dtype(x.dtype()), "conv_weight_grad: dw");
}

// It does not ask the build, so that any build can describe any back end's plan.
bool has_fused_forms(Backend backend, const ConvShape& shape) {
  return has_tensor_cores(backend) && !shape.is_depthwise();
}

template <class Function>
Function fused(Function form, std::string_view name) {
  if (form == nullptr) throw nvmatrix::DeviceError("this back end has no ", name);
  return form;
}

void require_strips(const Context& context, const ConvShape& shape, const NVMatrix& images, StripLayout strips,
                    const ConvOptions& options) {
  strips.require(images);
  if (strips && !can_convolve_strips(resolve_backend(options.backend, context.device(), images.dtype()), shape))
    throw OperandError("this back end cannot convolve strips of ", shape.input, " with ", shape.kernel, " filters");
}

bool spoils_norm(const LongEpilogue& epilogue, const Epilogue& usual) {
  if (epilogue.norm_inputs == nullptr)
    return epilogue.normalise != nullptr && epilogue.normalise->neuron.kind != Neuron::Kind::kIdent;
  return epilogue.normalise == nullptr || !Clamp::is(epilogue.normalise->neuron.kind) || epilogue.sums == nullptr ||
         epilogue.addend != nullptr || epilogue.signs != nullptr || epilogue.neuron.kind != Neuron::Kind::kIdent ||
         usual.accumulate || usual.rectify;
}

void run_with_long_epilogue(Context& context, const FpropProblem& problem, const FpropOperands& operands,
                            const Output& out, const ConvOptions& options, StripLayout strips) {
  const ImageShape& target = problem.target();
  const NVMatrix& images = operands.images;
  const LongEpilogue& epilogue = operands.epilogue;
  if (!has_long_epilogue(resolve_backend(options.backend, context.device(), images.dtype()), problem.shape))
    throw nvmatrix::DeviceError("this back end has no long epilogue for this convolution");
  require_strips(context, problem.shape, images, strips, options);
  require_whole_images(context, images, problem.source(), images, "a fused convolution: its input");
  require_whole_images(context, out.matrix, target, images, "a fused convolution: its result");
  if (epilogue.addend != nullptr) require_whole_images(context, *epilogue.addend, target, images, "the addend");
  if (epilogue.normalise != nullptr) epilogue.normalise->require(context, target.channels, images.dtype());
  if (epilogue.sums != nullptr)
    nvmatrix::require(context, *epilogue.sums, target.channels, Index{2} * kConvSumParts, DType::kFloat32, "the sums");
  if (epilogue.signs != nullptr)
    nvmatrix::require(context, *epilogue.signs, 1, target.size() * nvmatrix::ceil_div(images.cols(), 8), DType::kUInt8,
                      "the signs");
  if (epilogue.neuron_inputs != nullptr)
    require_whole_images(context, *epilogue.neuron_inputs, target, images, "the neuron's inputs");
  if (epilogue.norm_inputs != nullptr)
    require_whole_images(context, *epilogue.norm_inputs, target, images, "the norm's inputs");
  const bool spoils_neuron = epilogue.neuron.kind != Neuron::Kind::kIdent &&
                             (!is_late_neuron(epilogue.neuron.kind) || epilogue.signs != nullptr ||
                              out.epilogue.rectify || (epilogue.pulls_back && epilogue.neuron_inputs == nullptr));
  const NVMatrix* const mask = out.epilogue.mask();
  if (mask != nullptr) require_whole_images(context, *mask, target, images, "the mask");
  const bool may_mask = strips && epilogue.is_empty();
  const bool clashes = spoils_neuron || (mask != nullptr && !may_mask) ||
                       (epilogue.addend != nullptr && out.epilogue.accumulate) ||
                       (operands.bias != nullptr && (epilogue.sums != nullptr || epilogue.normalise != nullptr)) ||
                       spoils_norm(epilogue, out.epilogue) ||
                       (epilogue.sums != nullptr && !(epilogue.sums->is_dense() && epilogue.sums->is_aligned())) ||
                       (epilogue.signs != nullptr && !epilogue.signs->takes_whole_packs());
  const bool may_skip = problem.backward && reaches_few_pixels(problem.shape) && out.epilogue.accumulate;
  if (clashes || (epilogue.only_where_reached && !may_skip))
    throw OperandError("a convolution of ", images, " cannot have this epilogue");
  choose(context, problem.shape, problem.backward ? "input_grad" : "forward", options, images.dtype())
      .fprop_of_whole_images({context, problem.shape, options.tile, strips}, problem, operands, out);
}

// The far edge of the last window must be countable in an int.
bool axis_fits(int outputs, int kernel, int stride, int padding, int dilation) {
  return kernel >= 1 && stride >= 1 && padding >= 0 &&
         Index{outputs} * stride + Index{kernel} * dilation + padding <= kMaxRows;
}

void run_on_channel_packs(Context& context, const FpropProblem& problem, const FpropOperands& operands,
                          const Output& out, const ConvOptions& options) {
  const LongEpilogue& epilogue = operands.epilogue;
  const NVMatrix& packs = operands.images;
  const ImageShape& target = problem.target();
  const Backend backend = resolve_backend(options.backend, context.device(), packs.dtype());
  if (!has_tensor_cores(backend)) throw nvmatrix::DeviceError("this back end has no channel packs");
  require_whole_images(context, packs, in_channel_packs(problem.source()), packs, "the channel packs that are read");
  for (const NVMatrix* result : {&out.matrix, epilogue.addend}) {
    if (result != nullptr) require_whole_images(context, *result, in_channel_packs(target), packs, "the channel packs");
  }
  if (operands.bias != nullptr)
    nvmatrix::require(context, *operands.bias, 1, target.channels, DType::kFloat32, "the bias");
  if (epilogue.normalise != nullptr) epilogue.normalise->require(context, target.channels, packs.dtype());
  const bool clashes = epilogue.sums != nullptr || epilogue.signs != nullptr || epilogue.neuron_inputs != nullptr ||
                       epilogue.pulls_back || !fits_in_prologues(epilogue.neuron.kind) || out.epilogue.rectify ||
                       out.epilogue.mask() != nullptr || (epilogue.addend != nullptr && out.epilogue.accumulate) ||
                       (operands.bias != nullptr && epilogue.normalise != nullptr);
  if (clashes || packs.cols() % kPackedChannels != 0 ||
      !can_convolve_channel_packs(problem.shape, problem.backward, problem.cases))
    throw OperandError("a convolution on the channel packs ", packs, " cannot have this shape or this epilogue");
  implementation(backend)->fprop_of_whole_images({context, problem.shape, options.tile}, problem, operands, out);
}

}  // namespace

void ConvShape::validate() const {
  input.validate();
  output.validate();
  if (dilation.y < 1 || dilation.x < 1 || (local && is_dilated()))
    throw OperandError("this convolution cannot have dilation ", dilation, ": it starts at 1, and a local layer has 1");
  if (!axis_fits(output.height, kernel.y, stride.y, padding.y, dilation.y) ||
      !axis_fits(output.width, kernel.x, stride.x, padding.x, dilation.x)) {
    throw OperandError("a convolution cannot have kernel ", kernel, ", stride ", stride, " and padding ", padding,
                       ": kernel and stride start at 1 and padding at 0");
  }
  if (groups < 1 || input.channels % groups != 0 || output.channels % groups != 0) {
    throw OperandError(groups, " groups do not divide ", input.channels, " channels and ", output.channels, " filters");
  }
  if (kernel.area() > kMaxRows / group_channels() || weight_rows() > kMaxRows || flipped_rows() > kMaxRows) {
    throw OperandError("the filters of a ", kernel, " kernel on ", input, " need more than ", kMaxRows, " rows");
  }
}

Index window_count(Index length, Index window, Index stride, bool overhang) {
  if (stride < 1) throw OperandError("a stride starts at 1, and cannot be ", stride);
  const Index travel = length - window + (overhang ? stride - 1 : 0);
  return travel < 0 ? 0 : 1 + travel / stride;
}

Backend parse_backend(std::string_view name) {
  for (std::size_t i = 0; i < kBackendNames.size(); ++i) {
    if (kBackendNames.at(i) == name) return static_cast<Backend>(i);
  }
  throw nvmatrix::DeviceError("unknown back end '", name, "'; use auto, cpu, simt, sm80 or sm90");
}

std::string_view name_of(Backend backend) { return kBackendNames.at(static_cast<std::size_t>(backend)); }

Backend resolve_backend(Backend backend, const nvmatrix::GpuInfo& gpu, const nvmatrix::CudaStatus& build, DType dtype) {
  if (backend == Backend::kAuto) {
    for (const Backend fast : {Backend::kSm90, Backend::kSm80}) {
      if (obstacle(fast, gpu.capability, build, dtype).empty()) return fast;
    }
    backend = Backend::kSimt;
  }
  if (const std::string_view reason = obstacle(backend, gpu.capability, build, dtype); !reason.empty()) {
    throw nvmatrix::DeviceError("the back end ", name_of(backend), " cannot run ", dtype, " on ", gpu.name, ": ",
                                reason);
  }
  return backend;
}

Backend resolve_backend(Backend backend, nvmatrix::Device device, DType dtype) {
  if (device.is_gpu()) return resolve_backend(backend, nvmatrix::gpu_info(device), nvmatrix::cuda_status(), dtype);
  if (backend == Backend::kAuto || backend == Backend::kCpu) return Backend::kCpu;
  throw nvmatrix::DeviceError("the back end ", name_of(backend), " cannot run ", dtype, " on cpu: it needs a GPU");
}

void conv_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights,
                  const NVMatrix* bias, const Output& y, const ConvOptions& options) {
  require_forward_inputs(context, shape, x, weights, bias);
  require_output(context, y, shape.output, x, "conv_forward: y");
  choose(context, shape, "forward", options, x.dtype()).forward({context, shape, options.tile}, x, weights, bias, y);
}

void conv_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy, const NVMatrix& weights,
                     const Output& dx, const ConvOptions& options) {
  require_gradient_images(context, shape, dy, dx);
  require_weights(context, shape, weights, dy.dtype(), "conv_input_grad: the weights");
  choose(context, shape, "input_grad", options, dy.dtype()).input_grad({context, shape, options.tile}, dy, weights, dx);
}

void conv_weight_grad(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                      const NVMatrix& dw, bool accumulate, const ConvOptions& options) {
  require_weight_grad(context, shape, x, dy, dw);
  choose(context, shape, "weight_grad", options, x.dtype())
      .weight_grad({context, shape, options.tile}, x, dy, dw, accumulate);
}

bool can_pool_in_conv(Backend backend, const ConvShape& shape, const PoolShape& pool) {
  const Extent two{2, 2};
  return has_fused_forms(backend, shape) && !shape.local && !shape.is_dilated() && pool.kind == PoolKind::kMax &&
         pool.input == shape.output && pool.window == two && pool.stride == two && pool.start == Extent{0, 0} &&
         pool.outputs == Extent{shape.output.height / 2, shape.output.width / 2};
}

bool can_use_flipped_weights(Backend backend, const ConvShape& shape) { return has_fused_forms(backend, shape); }
bool can_sum_biases(Backend backend, const ConvShape& shape) { return has_fused_forms(backend, shape); }

void conv_pool_forward(Context& context, const ConvShape& shape, const PoolShape& pool, const NVMatrix& x,
                       const NVMatrix& weights, const NVMatrix* bias, const Output& y, const NVMatrix* argmax,
                       const ConvOptions& options) {
  require_forward_inputs(context, shape, x, weights, bias);
  require_output(context, y, pool.output(), x, "conv_pool_forward: y");
  const auto run = fused(choose(context, shape, "forward", options, x.dtype()).pooled_forward, "conv_pool_forward");
  if (!can_pool_in_conv(resolve_backend(options.backend, context.device(), x.dtype()), shape, pool) ||
      y.epilogue.accumulate || y.epilogue.mask() != nullptr) {
    throw OperandError(
        "conv_pool_forward takes the maxima of all whole 2x2 windows of a convolution, and can only "
        "rectify them");
  }
  if (argmax != nullptr) {
    nvmatrix::require(context, *argmax, y.matrix.rows(), x.cols(), DType::kUInt8, "conv_pool_forward: the argmax");
    if (!argmax->takes_whole_packs()) throw OperandError("conv_pool_forward: the argmax must have padded rows");
  }
  run({context, shape, options.tile}, x, weights, bias, y, argmax);
}

void conv_flipped_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy, const NVMatrix& flipped,
                             const Output& dx, const ConvOptions& options) {
  require_gradient_images(context, shape, dy, dx);
  nvmatrix::require(context, flipped, shape.flipped_rows(), shape.group_channels(), dy.dtype(), "the flipped weights");
  fused(choose(context, shape, "input_grad", options, dy.dtype()).flipped_input_grad, "conv_flipped_input_grad")(
      {context, shape, options.tile}, dy, flipped, dx);
}

bool can_convolve_strips(Backend backend, const ConvShape& shape) {
  const int height = shape.input.height;
  return backend == Backend::kSm90 && has_long_epilogue(backend, shape) &&
         height == Index{shape.output.height} * shape.stride.y && shape.padding.y <= height &&
         rows_past_a_strip(shape) - shape.padding.y <= height;
}

void fused_conv_forward(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& weights,
                        const NVMatrix* bias, const Output& y, const LongEpilogue& epilogue, const ConvOptions& options,
                        StripLayout strips) {
  require_forward_inputs(context, shape, x, weights, bias);
  run_with_long_epilogue(context, {shape, x.cols()}, {x, weights, bias, nullptr, epilogue}, y, options, strips);
}

void fused_conv_input_grad(Context& context, const ConvShape& shape, const NVMatrix& dy, const NVMatrix& flipped,
                           const NVMatrix* bias, const Output& dx, const LongEpilogue& epilogue,
                           const ConvOptions& options, StripLayout strips) {
  require_gradient_images(context, shape, dy, dx);
  if (bias != nullptr) nvmatrix::require(context, *bias, 1, shape.input.channels, DType::kFloat32, "the bias");
  nvmatrix::require(context, flipped, shape.flipped_rows(), shape.group_channels(), dy.dtype(), "the flipped weights");
  run_with_long_epilogue(
      context,
      {.shape = shape, .cases = dy.cols(), .backward = true, .only_where_reached = epilogue.only_where_reached},
      {dy, flipped, bias, nullptr, epilogue}, dx, options, strips);
}

void fused_conv_weight_grad(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                            const NVMatrix& dw, const NVMatrix* db, bool accumulate, const ConvOptions& options,
                            StripLayout strips) {
  require_weight_grad(context, shape, x, dy, dw);
  require_strips(context, shape, x, strips, options);
  strips.require(dy);
  if (db != nullptr) {
    nvmatrix::require(context, *db, 1, shape.local ? shape.output.size() : shape.output.channels, dw.dtype(),
                      "conv_weight_and_bias_grad: db");
  }
  fused(choose(context, shape, "weight_grad", options, x.dtype()).weight_and_bias_grad, "conv_weight_and_bias_grad")(
      {context, shape, options.tile, strips}, x, dy, dw, db, accumulate);
}

bool can_convolve_channel_packs(const ConvShape& shape, bool backward, Index cases) {
  const FpropProblem problem{shape, cases, backward};
  const auto is_small = [&](const ImageShape& image) {
    return in_channel_packs(image).size() <= kMaxRows / kPackedChannels / cases;
  };
  if (shape.local || !has_countable_taps(shape) || !is_small(shape.input) || !is_small(shape.output) ||
      shape.weight_rows() > kMaxRows / nvmatrix::round_up(shape.output.channels, kPackedChannels))
    return false;
  if (shape.is_depthwise()) return !backward && shape.group_filters() == 1 && shape.groups % kPackedChannels == 0;
  return problem.group_rows() % kPackedChannels == 0 &&
         (shape.groups == 1 || problem.source().channels / shape.groups % kPackedChannels == 0);
}

void convolve_channel_packs(Context& context, const ConvShape& shape, bool backward, const NVMatrix& packs,
                            const NVMatrix& weights, const NVMatrix* bias, const Output& result,
                            const LongEpilogue& epilogue, const ConvOptions& options) {
  shape.validate();
  if (backward) {
    nvmatrix::require(context, weights, shape.flipped_rows(), shape.group_channels(), packs.dtype(),
                      "the flipped weights");
  } else {
    require_weights(context, shape, weights, packs.dtype(), "conv_forward: the weights");
  }
  if (!weights.is_aligned()) throw OperandError("a convolution on channel packs needs aligned weights");
  choose(context, shape, backward ? "input_grad" : "forward", options, packs.dtype());
  run_on_channel_packs(context, {shape, packs.cols() / kPackedChannels, backward, false, true},
                       {packs, weights, bias, nullptr, epilogue}, result, options);
}

void finish_channel_packs(Context& context, const ImageShape& image, const NVMatrix& packs, const NVMatrix* bias,
                          const Output& result, const LongEpilogue& epilogue, const ConvOptions& options) {
  const ConvShape identity{.input = image, .output = image, .kernel = {}, .stride = {}, .groups = image.channels};
  run_on_channel_packs(context, {identity, packs.cols() / kPackedChannels, false, false, true},
                       {packs, NVMatrix(), bias, nullptr, epilogue}, result, options);
}

void conv_weight_and_bias_grad(Context& context, const ConvShape& shape, const NVMatrix& x, const NVMatrix& dy,
                               const NVMatrix& dw, const NVMatrix& db, bool accumulate, const ConvOptions& options) {
  fused_conv_weight_grad(context, shape, x, dy, dw, &db, accumulate, options);
}

}  // namespace cudaconv
