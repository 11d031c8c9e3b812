#include "cudaconv/sm90/fprop_plan.h"

#include <cmath>

#include "cudaconv/sm90/merged_rows.h"
#include "cudaconv/sm90/strips.h"

namespace cudaconv::sm90 {
namespace {

using nvmatrix::ceil_div;

constexpr int kMinStages = 3;

// Cycles, fitted to an H100 with tests/tuning/time_sm90_plans.cpp.
constexpr double kPerLaunch = 4800;
constexpr double kPerTile = 560;
constexpr double kPerResultColumn = 14;
constexpr double kPerLastColumn = 1.9;  // whose store nothing hides
constexpr double kPerSliceColumn = 0.85;
constexpr double kPerSlice = 2.5;
constexpr double kPerLine = 1.3;
constexpr double kPerByte = 0.0016;
constexpr double kPerLoad = 77;
constexpr double kLatency = 1500;
// With every multiprocessor busy the card is at its power limit, so all the work counts, wherever it runs.
constexpr double kPowerPerSliceColumn = 1.1;
constexpr double kPowerPerByte = 0.00086;
constexpr double kPerMemoryByte = 0.083;

// The share of the boxes along an axis that is not skipped, for tiles that span that many pixels.
double useful_share(int boxes, int padding, int length, double span) {
  const double reach = std::max(0.0, padding + 1 - std::max(span, 1.0));  // of the padding, from a tile at the edge
  return boxes == 1 ? 1 : std::max(0.25, 1 - reach * (padding + 1) / boxes / length);
}

// See splits_sectors(). Short lines suffer most, and stores more than loads.
double split_sector_factor(const FpropProblem& problem, const FpropPlan& plan) {
  if (!splits_sectors(problem.cases)) return 1;
  const bool scatters_stores = problem.backward && problem.shape.stride.x > 1;
  if (plan.slab_cases == kLineLength) return scatters_stores ? 1.3 : 1.2;
  return scatters_stores ? 1.7 : 1.4;
}

double estimate(const FpropProblem& problem, const FpropPlan& plan, double straddle, int image_strips,
                int multiprocessors) {
  const ConvShape& shape = problem.shape;
  const ImageShape& target = problem.target();
  const Strips strips(problem, plan);
  const Index copies = Index{shape.groups} * ceil_div(problem.group_rows(), plan.row_boxes() * kSliceRows);
  const Index wide = strips.wide().tiles * copies;
  const Index all = strips.tiles() * copies;
  const double span = 1.0 * plan.strips * plan.width / static_cast<double>(ceil_div(problem.cases, plan.slab_cases));
  const double useful =
      useful_share(plan.box.grid.y, shape.padding.y / shape.dilation.y, target.height * image_strips, plan.rows()) *
      useful_share(plan.box.grid.x, shape.padding.x / shape.dilation.x, target.width, span);
  const double steps = static_cast<double>(plan.box.boxes()) / static_cast<double>(problem.pixel_classes());
  // With few waves, some block gets only tiles that skip nothing.
  const double most_steps = steps * (useful + (1 - useful) / static_cast<double>(ceil_div(all, multiprocessors)));
  const double lines = plan.row_boxes() * plan.box.lines() + plan.image_loads() * plan.image_lines() * straddle;
  const auto tile_cycles = [&](int slabs) {
    const double step =
        overlapped({plan.slices() * (plan.columns(slabs) * kPerSliceColumn + kPerSlice),
                    lines * kPerLine + plan.loaded_bytes() * kPerByte,
                    (plan.row_boxes() + plan.image_loads()) * kPerLoad, kLatency / (plan.stages() - 1)});
    return most_steps * step + kPerTile + plan.columns(slabs) * kPerResultColumn;
  };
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
  // A weight gradient takes the multiprocessors that a dgrad's last wave leaves idle. On plain images, counting on that
  // slows as many steps as it speeds up.
  if (problem.backward && image_strips > 1 && all > multiprocessors) {
    const double work = static_cast<double>(wide) * wide_cycles + static_cast<double>(all - wide) * narrow_cycles;
    const double mean = work * steps * useful / most_steps / multiprocessors;
    longest -= (longest - mean) / static_cast<double>(ceil_div(all, multiprocessors));
  }
  const auto columns = static_cast<double>(wide * plan.columns(strips.wide().slabs) +
                                           (all - wide) * plan.columns(strips.narrow().slabs));
  const double power =
      steps * useful *
      (columns * plan.slices() * kPowerPerSliceColumn + static_cast<double>(all) * plan.loaded_bytes() * kPowerPerByte);
  const double memory = 2.0 * static_cast<double>(problem.values_moved()) * kPerMemoryByte;
  return kPerLaunch + overlapped({longest, power / multiprocessors, memory / multiprocessors}) +
         plan.columns(plan.width) * kPerLastColumn;
}

// For each size of stage, the box that wastes least.
std::vector<TapBox> tap_boxes(const FpropProblem& problem, bool takes_one_row) {
  constexpr int kBoxOverhead = 12;  // what one more box costs, in lines
  const ConvShape& shape = problem.shape;
  const int channels = problem.source().channels / shape.groups;
  // Backward, the taps that reach a pixel are a stride apart, and in a local layer each is in a bank of its own.
  const bool taps_adjoin = !shape.is_dilated() && (!problem.backward || (shape.stride == Extent{1, 1} && !shape.local));
  const auto cost = [](const TapBox& box) {
    return box.boxes() * (nvmatrix::round_up(box.lines(), kSliceDepth) + kBoxOverhead);
  };
  std::vector<TapBox> boxes;
  for (const int most_lines : {2 * kSliceDepth, 4 * kSliceDepth, kMaxSlices * kSliceDepth}) {
    TapBox best = TapBox::covering(shape.kernel, channels, {1, 1}, most_lines, kSliceDepth);
    for (const Extent taps : {Extent{1, shape.kernel.x}, shape.kernel}) {
      if (!taps_adjoin || taps.area() > most_lines || (takes_one_row && taps.y > 1)) continue;
      const TapBox box = TapBox::covering(shape.kernel, channels, taps, most_lines);
      if (cost(box) < cost(best)) best = box;
    }
    if (boxes.empty() || cost(best) < cost(boxes.back())) boxes.push_back(best);
  }
  return boxes;
}

// Adds the cuts of the image into strips, for a plan whose other members are set.
void add_cuts(const FpropProblem& problem, FpropPlan plan, std::vector<FpropPlan>& plans) {
  const int most = std::min(kMaxColumns / plan.slab_cases, plan.slides ? kMaxColumns : kMaxImageLoads / plan.strips);
  if (!plan.slides && !problem.pooled) {
    const int step = ceil_div(kColumnStep, plan.slab_cases);
    for (plan.width = step; plan.width <= most; plan.width += step) plans.push_back(plan);
    return;
  }
  const int unit = problem.pooled ? 4 : 1;
  const int units = problem.target().width / (problem.pooled ? 2 : 1);
  plan.pooled = problem.pooled;
  for (int width = 1; width <= std::min(most / unit, units); ++width) {
    plan.pieces = ceil_div(units, width);
    plan.width = width * unit;
    if (ceil_div(units, plan.pieces) == width && plan.width > 1) plans.push_back(plan);
  }
}

std::vector<FpropPlan> all_cuts(const FpropProblem& problem, bool merges_rows, bool wraps) {
  const ConvShape& shape = problem.shape;
  const std::vector<TapBox> boxes = tap_boxes(problem, merges_rows || wraps);
  const bool may_slide = !shape.local && !shape.is_dilated() && shape.stride == Extent{1, 1} && shape.kernel.x > 1 &&
                         shape.kernel.x <= kMaxSlices;
  std::vector<FpropPlan> plans;
  for (const int slab_cases : {64, 32, 16}) {
    // TMA is slow at the shortest lines, so they have to save something.
    const bool saves = nvmatrix::round_up(problem.cases, 16) < nvmatrix::round_up(problem.cases, 32);
    if (slab_cases == 16 && (problem.pooled || merges_rows || !saves)) continue;
    for (const int strips : {1, 2}) {
      if (strips == 1 && problem.group_rows() <= kSliceRows) continue;
      FpropPlan plan{.slab_cases = slab_cases, .strips = strips, .width = 0, .box = {}, .merges_rows = merges_rows};
      for (const TapBox& box : boxes) {
        plan.box = box;
        add_cuts(problem, plan, plans);
      }
      if (!may_slide) continue;
      plan.box = TapBox::covering(shape.kernel, problem.source().channels / shape.groups, {1, shape.kernel.x},
                                  shape.kernel.x * kSliceDepth, kSliceDepth);
      plan.slides = true;
      add_cuts(problem, plan, plans);
    }
  }
  std::erase_if(plans, [](const FpropPlan& plan) { return plan.stages() < kMinStages; });
  return plans;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const FpropPlan& plan) {
  if (plan.gathers) return out << "gathers " << *plan.gathers;
  return out << "slab=" << plan.slab_cases << " strips=" << plan.strips << " width=" << plan.width
             << " pieces=" << plan.pieces << " slides=" << plan.slides << " merges=" << plan.merges_rows
             << " taps=" << plan.box.taps.area() << " channels=" << plan.box.channels << " stages=" << plan.stages();
}

std::vector<FpropPlan> fprop_plans(const FpropProblem& problem, FpropFreedom freedom, int multiprocessors) {
  std::vector<FpropPlan> plans;
  const auto add_cuts_of = [&](const FpropProblem& seen, const std::optional<MergedRows>& rows) {
    for (FpropPlan plan : all_cuts(seen, rows.has_value(), static_cast<bool>(freedom.wrap))) {
      if (plan.slab_cases == 16 && !freedom.has_slabs_of_16) continue;
      const double lines = rows
                               ? rows->straddle(plan.slab_cases, problem.backward)
                               : straddle(problem.cases, plan.slab_cases) + freedom.wrap.further_lines(plan.slab_cases);
      plan.cycles = estimate(seen, plan, lines, freedom.wrap.strips(), multiprocessors) *
                    (rows ? 1 : split_sector_factor(problem, plan));
      plans.push_back(plan);
    }
  };
  if (!problem.packs_channels) {
    add_cuts_of(problem, std::nullopt);
    const auto rows = MergedRows::of(problem.shape, problem.cases);
    if (rows && freedom.merges_rows && !problem.pooled && !problem.only_where_reached)
      add_cuts_of(rows->problem(problem.backward), rows);
    if (!freedom.gathers || freedom.wrap) return plans;
  }
  for (const GatheringTile& tile : gathering_tiles(problem, GatheringTile::kMostParts)) {
    plans.push_back({.slab_cases = 0,
                     .strips = 0,
                     .width = 0,
                     .box = {},
                     .gathers = tile,
                     .cycles = tile.cycles(problem, multiprocessors)});
  }
  return plans;
}

}  // namespace cudaconv::sm90
