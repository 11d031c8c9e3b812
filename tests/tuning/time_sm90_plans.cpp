// Times the sm90 plans of convolutions beside their estimates, for checking and fitting the cost models.
//
//   echo "128 64 27 192 5 1 2" | time_sm90_plans [SLACK [STRIPS]]
//
// A line of input is cases, channels, side, filters, kernel, stride and padding. Plans that are estimated to take more
// than SLACK times the best are left out. With 0 nothing runs, and the plans are only listed.
#include <iostream>

#include "cudaconv/dense_layouts.h"
#include "cudaconv/sm90/fprop_plan.h"
#include "cudaconv/sm90/wgrad_plan.h"
#include "nvmatrix/random.h"
#include "nvmatrix/timing.h"

namespace cudaconv {
namespace {

constexpr int kMultiprocessorsOfAnH100 = 132;

template <class Plans, class Run>
void report(Context& context, const std::string& label, const Plans& plans, double slack, const Run& run) {
  const double best = sm90::choose(plans, std::nullopt).cycles;
  std::vector<int> tiles;
  for (int tile = 0; tile < std::ssize(plans); ++tile) {
    if (slack == 0 || plans[tile].cycles <= slack * best) tiles.push_back(tile);
  }
  // There and back, since the clock drifts as the card warms up.
  std::vector<double> seconds(plans.size());
  for (Index i = 0; slack > 0 && i < 2 * std::ssize(tiles); ++i) {
    const int tile = tiles[std::min(i, 2 * std::ssize(tiles) - 1 - i)];
    seconds[tile] += nvmatrix::Timer(context, [&] { run(ConvOptions{Backend::kSm90, tile}); }).seconds() / 2;
  }
  for (const int tile : tiles) {
    std::cout << label << ' ' << plans[tile] << " cycles=" << plans[tile].cycles << " us=" << seconds[tile] * 1e6
              << '\n';
  }
}

void time_layer(Context& context, ConvShape shape, StripLayout strips, double slack) {
  shape.input = strips.strip_of(shape.input);
  shape.output = strips.strip_of(shape.output);
  const Index cases = strips ? strips.columns() : strips.cases;
  const auto random = [&](Index rows, Index cols, DType dtype = DType::kBFloat16) {
    if (!context.on_gpu()) return NVMatrix();
    NVMatrix matrix(rows, cols, dtype, context.device());
    nvmatrix::fill_normal(context, matrix, {static_cast<std::uint64_t>(rows)});
    return matrix;
  };
  const NVMatrix x = random(shape.input.size(), cases), dx = random(x.rows(), cases);
  const NVMatrix y = random(shape.output.size(), cases), dy = random(y.rows(), cases);
  const NVMatrix weights = random(shape.weight_rows(), shape.output.channels);
  const NVMatrix flipped = random(shape.flipped_rows(), shape.group_channels());
  const NVMatrix dw = random(weights.rows(), weights.cols(), DType::kFloat32);
  const int count = context.on_gpu() ? nvmatrix::gpu_info(context.device()).multiprocessors : kMultiprocessorsOfAnH100;
  const std::string layer =
      nvmatrix::concat(cases, ',', shape.input.channels, ',', shape.input.width, ',', shape.output.channels, ',',
                       shape.kernel.x, ',', shape.stride.x, ',', shape.padding.x);
  if (cases < kPackedChannels) {
    const NVMatrix from = random(in_channel_packs(shape.input).size(), cases * kPackedChannels);
    const NVMatrix to = random(in_channel_packs(shape.output).size(), from.cols());
    report(context, layer + " channel_packs", sm90::fprop_plans({shape, cases, false, false, true}, {}, count), slack,
           [&](const ConvOptions& how) {
             convolve_channel_packs(context, shape, false, from, weights, nullptr, to, {}, how);
           });
    return;
  }
  report(context, layer + " forward", sm90::fprop_plans({shape, cases}, {.wrap = {shape, strips}}, count), slack,
         [&](const ConvOptions& how) { fused_conv_forward(context, shape, x, weights, nullptr, y, {}, how, strips); });
  report(
      context, layer + " weight_grad", sm90::wgrad_plans(shape, cases, true, count, {shape, strips}), slack,
      [&](const ConvOptions& how) { fused_conv_weight_grad(context, shape, x, dy, dw, nullptr, false, how, strips); });
  const bool is_like_forward = shape.input == shape.output;
  if (is_like_forward || shape.input.channels <= 3) return;
  report(context, layer + " input_grad",
         sm90::fprop_plans({shape, cases, true}, {.wrap = {shape, strips, true}}, count), slack,
         [&](const ConvOptions& how) {
           fused_conv_input_grad(context, shape, dy, flipped, nullptr, dx, {}, how, strips);
         });
}

}  // namespace
}  // namespace cudaconv

int main(int count, char** arguments) try {
  const double slack = count > 1 ? std::stod(arguments[1]) : 1.5;
  const int strips = count > 2 ? std::stoi(arguments[2]) : 1;
  nvmatrix::Context context(slack > 0 ? nvmatrix::Device::gpu(0) : nvmatrix::Device::cpu());
  int cases = 0, channels = 0, side = 0, filters = 0, kernel = 0, stride = 0, padding = 0;
  while (std::cin >> cases >> channels >> side >> filters >> kernel >> stride >> padding) {
    const auto outputs = static_cast<int>(cudaconv::window_count(side + 2 * padding, kernel, stride, false));
    cudaconv::time_layer(
        context,
        {{channels, side, side}, {filters, outputs, outputs}, {kernel, kernel}, {stride, stride}, {padding, padding}},
        {strips, cases}, slack);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
