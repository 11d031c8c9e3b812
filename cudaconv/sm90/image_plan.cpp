#include "cudaconv/sm90/image_plan.h"

#include <cmath>

#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/sm90/strips.h"

namespace cudaconv::sm90 {
namespace {

using nvmatrix::ceil_div;

constexpr int kMinStages = 3;

double estimate(const ImageProblem& problem, const ImagePlan& plan, int multiprocessors) {
  const ConvShape& shape = problem.shape;
  const Strips strips(problem, plan);
  const Index copies = Index{shape.groups} * ceil_div(problem.group_rows(), plan.row_boxes() * kSliceRows);
  const double steps =
      static_cast<double>(plan.box.boxes()) / static_cast<double>(problem.backward ? shape.stride.area() : 1);
  const auto tile_cycles = [&](int slabs) {
    const double columns = plan.columns(slabs);
    const double lines = plan.row_boxes() * plan.box.lines() + plan.image_loads() * plan.image_lines();
    const double step = std::max({plan.slices() * std::max(columns, 32 + columns / 2), plan.loaded_bytes() / 40.0,
                                  lines * 2.5, 40.0 * (plan.row_boxes() + plan.image_loads()),
                                  1500.0 / (plan.stages() - 1)});
    return steps * step + 300 + columns;
  };
  const Index wide = strips.wide().tiles * copies;
  const Index all = strips.tiles() * copies;
  const double wide_cycles = tile_cycles(strips.wide().slabs);
  const double narrow_cycles = tile_cycles(strips.narrow().slabs);
  double longest = 0;
  for (int block = 0; block < multiprocessors; ++block) {
    const auto share = [&](Index tiles) {
      const Index waves = tiles / multiprocessors;
      const int place = tile_of(block, static_cast<int>(waves % 2), multiprocessors) % multiprocessors;
      return static_cast<double>(waves + (place < tiles % multiprocessors ? 1 : 0));
    };
    longest = std::max(longest, share(wide) * wide_cycles + (share(all) - share(wide)) * narrow_cycles);
  }
  return longest + 8 * plan.columns(plan.width);
}

// For each size of stage, the box that wastes least.
std::vector<TapBox> tap_boxes(const ImageProblem& problem) {
  constexpr int kBoxOverhead = 12;  // what one more box costs, in lines
  const ConvShape& shape = problem.shape;
  const int channels = problem.source().channels / shape.groups;
  // Backward, the taps that reach a pixel are a stride apart, and in a local layer each is in a bank of its own.
  const bool taps_adjoin = !problem.backward || (shape.stride == Extent{1, 1} && !shape.local);
  const auto cost = [](const TapBox& box) {
    return box.boxes() * (nvmatrix::round_up(box.lines(), kSliceDepth) + kBoxOverhead);
  };
  std::vector<TapBox> boxes;
  for (const int most_lines : {2 * kSliceDepth, 4 * kSliceDepth, kMaxSlices * kSliceDepth}) {
    TapBox best = TapBox::covering(shape.kernel, channels, {1, 1}, most_lines, kSliceDepth);
    for (const Extent taps : {Extent{1, shape.kernel.x}, shape.kernel}) {
      if (!taps_adjoin || taps.area() > most_lines) continue;
      const TapBox box = TapBox::covering(shape.kernel, channels, taps, most_lines);
      if (cost(box) < cost(best)) best = box;
    }
    if (boxes.empty() || cost(best) < cost(boxes.back())) boxes.push_back(best);
  }
  return boxes;
}

// Adds the cuts of the image into strips, for a plan whose other members are set.
void add_cuts(const ImageProblem& problem, ImagePlan plan, std::vector<ImagePlan>& plans) {
  const int most = std::min(kMaxColumns / plan.slab_cases, plan.slides ? kMaxColumns : kMaxImageLoads / plan.strips);
  if (!plan.slides && !problem.pooled) {
    const int step = ceil_div(kColumnStep, plan.slab_cases);
    for (plan.width = step; plan.width <= most; plan.width += step) plans.push_back(plan);
    return;
  }
  const int unit = problem.pooled ? 2 : 1;
  const int units = problem.target().width / unit;
  for (int width = 1; width <= std::min(most / unit, units); ++width) {
    plan.pieces = ceil_div(units, width);
    plan.width = width * unit;
    if (ceil_div(units, plan.pieces) == width && plan.width > 1) plans.push_back(plan);
  }
}

}  // namespace

int ImageProblem::group_rows() const {
  constexpr int kFiltersPerPack = 8;
  return backward ? shape.group_channels() : covered_filters(shape, kFiltersPerPack);
}

std::ostream& operator<<(std::ostream& out, const ImagePlan& plan) {
  return out << "slab=" << plan.slab_cases << " strips=" << plan.strips << " width=" << plan.width
             << " pieces=" << plan.pieces << " slides=" << plan.slides << " taps=" << plan.box.taps.area()
             << " channels=" << plan.box.channels << " stages=" << plan.stages();
}

std::vector<ImagePlan> image_plans(const ImageProblem& problem, int multiprocessors) {
  const ConvShape& shape = problem.shape;
  const std::vector<TapBox> boxes = tap_boxes(problem);
  const bool may_slide =
      !shape.local && shape.stride == Extent{1, 1} && shape.kernel.x > 1 && shape.kernel.x <= kMaxSlices;
  std::vector<ImagePlan> plans;
  for (const int slab_cases : {64, 32, 16}) {
    // The copy engine is slow at the shortest lines, so they have to save something.
    if (slab_cases == 16 && nvmatrix::round_up(problem.cases, 16) == nvmatrix::round_up(problem.cases, 32)) continue;
    for (const int strips : {1, 2}) {
      if (strips == 1 && (problem.pooled || problem.group_rows() <= kSliceRows)) continue;
      for (const TapBox& box : boxes) add_cuts(problem, {slab_cases, strips, 0, box}, plans);
      if (!may_slide) continue;
      const TapBox row = TapBox::covering(shape.kernel, problem.source().channels / shape.groups, {1, shape.kernel.x},
                                          shape.kernel.x * kSliceDepth, kSliceDepth);
      add_cuts(problem, {.slab_cases = slab_cases, .strips = strips, .width = 0, .box = row, .slides = true}, plans);
    }
  }
  std::erase_if(plans, [](const ImagePlan& plan) { return plan.stages() < kMinStages; });
  for (ImagePlan& plan : plans) plan.cycles = estimate(problem, plan, multiprocessors);
  return plans;
}

}  // namespace cudaconv::sm90
