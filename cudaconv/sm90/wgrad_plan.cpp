#include "cudaconv/sm90/wgrad_plan.h"

#include <cmath>
#include <utility>

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm90/merged_rows.h"

namespace cudaconv::sm90 {
namespace {

using nvmatrix::ceil_div;

constexpr int kPackCases = 8;
constexpr int kStepPacks = GatheringWgradTile::kStepPacks;

// Cycles, fitted to an H100 with tests/tuning/time_sm90_plans.cpp.
constexpr double kPerLaunch = 2900;
constexpr double kPerPart = 2600;
constexpr double kPerResultColumn = 3.4;
constexpr double kPerSliceColumn = 0.5;
constexpr double kPerSlice = 2.3;
constexpr double kPerLoneStep = 60;  // where no other warpgroup fills the gaps
constexpr double kPerPrimingStep = 120;
constexpr double kPerLine = 1.8;
constexpr double kPerLoad = 140;
constexpr double kLatency = 3000;
constexpr double kPerPaddedRow = 0.012;
constexpr double kSplitRows = 1.25;  // factors; see splits_sectors()
constexpr double kSplitShortRows = 2;
constexpr double kShortLastLine = 1.1;
constexpr double kPerBankSum = 1100;
constexpr double kPerBankByte = 0.00052;
// With every multiprocessor busy the card is at its power limit, so all the work counts, wherever it runs.
constexpr double kPowerPerSliceColumn = 0.12;
constexpr double kPowerPerSlice = 5.7;
constexpr double kPowerPerLine = 0.2;
constexpr double kPerMemoryByte = 0.078;

// Of adding up the parts' banks.
double bank_cycles(const ConvShape& shape, Index parts) {
  if (shape.local || parts == 1) return 0;
  return kPerBankSum +
         4.0 * static_cast<double>((parts + 1) * shape.bank_rows() * shape.output.channels) * kPerBankByte;
}

// Each box that is worth trying, and whether it slides.
std::vector<std::pair<TapBox, bool>> tap_boxes(const ConvShape& shape) {
  constexpr int kSwizzledLines = kSwizzleAlignment / kLineBytes;
  const bool may_slide = !shape.local && !shape.is_dilated() && shape.stride.x == 1 && shape.kernel.x > 1;
  std::vector<std::pair<TapBox, bool>> boxes;
  const auto add_box = [&](Extent taps, int most_lines, bool slides) {
    const int step = slides ? kSwizzledLines : 1;
    if (taps.area() * step > most_lines || (shape.is_dilated() && taps.area() > 1)) return;
    const std::pair box(TapBox::covering(shape.kernel, shape.group_channels(), taps, most_lines, step), slides);
    if (std::ranges::find(boxes, box) == boxes.end()) boxes.push_back(box);
  };
  for (const int most_lines : {96, 128, kMaxColumnsOfThree, kMaxColumns}) {
    for (const Extent taps : {Extent{1, 1}, Extent{1, shape.kernel.x}, shape.kernel}) add_box(taps, most_lines, false);
    if (may_slide) add_box({1, shape.kernel.x}, most_lines, true);
  }
  return boxes;
}

class Planner {
 public:
  Planner(const ConvShape& shape, Index cases, double image_straddle, int multiprocessors)
      : shape_(shape),
        cases_(cases),
        blocks_(multiprocessors),
        image_straddle_(image_straddle),
        width_(shape.output.width),
        slabs_(ceil_div(cases, kLineLength)),
        slab_cases_(static_cast<int>(nvmatrix::round_up(ceil_div(cases, slabs_), kSliceDepth))) {}

  void add_all(bool merges_rows, bool wraps, std::vector<WgradPlan>& plans) const {
    for (const auto& [box, slides] : tap_boxes(shape_)) {
      if ((merges_rows || wraps) && box.taps.y > 1) continue;
      for (int warpgroups = 1; warpgroups <= kMaxWarpgroups; ++warpgroups) {
        add({warpgroups, 1, box, slides, 1, merges_rows}, plans);
        if (warpgroups > 1) add({1, warpgroups, box, slides, 1, merges_rows}, plans);
      }
    }
  }

 private:
  // Adds the plan with its best runs and parts, if it fits.
  void add(WgradPlan plan, std::vector<WgradPlan>& plans) const {
    const int filter_boxes = ceil_div(shape_.group_filters(), kSliceRows);
    // A warpgroup holds the last stage of a run while it waits for the whole first window of the next,
    // and one more is needed to keep loads under way.
    if (plan.stages() < plan.window() + 2) return;
    if (plan.filter_boxes > filter_boxes || plan.tap_boxes > plan.box.boxes()) return;
    if (plan.warpgroups() == kMaxWarpgroups && plan.columns() > kMaxColumnsOfThree) return;
    plan.slab_cases = slab_cases_;
    plan.slabs = checked_count(slabs_);
    plan.row_tiles = ceil_div(filter_boxes, plan.filter_boxes);
    plan.column_tiles = checked_count(ceil_div(plan.box.boxes(), plan.tap_boxes));
    plan.tiles = checked_count(Index{shape_.groups} * plan.row_tiles * plan.column_tiles);
    constexpr int kMostPieces = 8;
    std::vector<WgradPlan> cuts;
    for (int pieces = 1; pieces <= (plan.slides ? kMostPieces : 1); ++pieces) {
      plan.run_length = plan.slides ? ceil_div(width_, pieces) : 1;
      add_parts(plan, cuts);
    }
    plans.push_back(choose(cuts, std::nullopt));
  }

  void add_parts(WgradPlan plan, std::vector<WgradPlan>& cuts) const {
    const int runs = checked_count(slabs_ * shape_.output.height * ceil_div(width_, plan.run_length));
    const auto add_cut = [&](int full, int shared_runs) {
      plan.parts = {full, shared_runs, runs};
      plan.cycles = estimate(plan);
      cuts.push_back(plan);
    };
    if (shape_.local) return add_cut(static_cast<int>(shape_.output.pixels()), runs);
    const int one_wave = blocks_ / plan.tiles;
    for (const int full : {1, 2, 3, 4, one_wave / 4, one_wave / 2, one_wave}) {
      if (full >= 1 && full <= runs) add_cut(full, runs);
    }
    const int left_over = blocks_ - one_wave * plan.tiles;
    if (one_wave == 0 || left_over == 0) return;
    const Index rounds = ceil_div(plan.tiles, left_over);
    const Index shared_runs = one_wave * ceil_div(runs * rounds, one_wave * rounds + 1);
    if (shared_runs < runs) add_cut(one_wave, static_cast<int>(shared_runs));
  }

  double estimate(const WgradPlan& plan) const {
    const DepthParts& parts = plan.parts;
    const double columns = plan.columns();
    const double pixels = static_cast<double>(width_) / ceil_div(width_, plan.run_length);
    const double image_lines = plan.tap_boxes * plan.slot_lines();
    const double slices = 1.0 * plan.warpgroups() * slab_cases_ / kSliceDepth;
    const double step = slices * (columns * kPerSliceColumn + kPerSlice) + (plan.warpgroups() == 1 ? kPerLoneStep : 0);
    const double priming = plan.window() - 1;
    const double run_lines = pixels * plan.filter_boxes * kSliceRows * straddle(cases_, kLineLength) +
                             (pixels + priming) * image_lines * image_straddle_;
    const double run = overlapped({pixels * step + priming * kPerPrimingStep, run_lines * kPerLine,
                                   (pixels + priming) * (plan.filter_boxes + plan.tap_boxes) * kPerLoad,
                                   (pixels + priming) * kLatency / (plan.stages() - 1)});
    const double store = kPerPart + plan.warpgroups() * columns * kPerResultColumn;
    const Index waves = ceil_div(Index{parts.full} * plan.tiles, blocks_);
    double longest = static_cast<double>(waves) * (ceil_div(parts.shared_runs, parts.full) * run + store);
    if (parts.count() > parts.full) {
      const int rounds = ceil_div(plan.tiles, blocks_ - parts.full * plan.tiles);
      longest = std::max(longest, rounds * ((parts.runs - parts.shared_runs) * run + store));
    }
    const double power =
        1.0 * plan.tiles * parts.runs *
        (pixels * slices * (columns * kPowerPerSliceColumn + kPowerPerSlice) + run_lines * kPowerPerLine);
    const double memory = 2.0 * static_cast<double>(FpropProblem{shape_, cases_}.values_moved()) * kPerMemoryByte;
    const double sums = kPerLaunch + overlapped({longest, power / blocks_, memory / blocks_});
    return sums + bank_cycles(shape_, parts.count());
  }

  const ConvShape& shape_;
  Index cases_;
  int blocks_;
  double image_straddle_;
  int width_;
  Index slabs_;
  int slab_cases_;
};

// The time of the kernel that gathers is that of its loads.
double gathering_cycles(const ConvShape& shape, Index cases, const GatheringWgradTile& tile, Index tiles, Index parts,
                        int multiprocessors) {
  constexpr double kPerGatheringLaunch = 1750;
  constexpr double kPerBlock = 3800;
  constexpr double kPerResult = 0.143;
  constexpr double kPerGatheredLine = 2.8;
  constexpr double kPerPiece = 0.6;  // into which a stride breaks a line of images
  constexpr double kSplitPacks = 1.3;
  const Index packs = ceil_div(cases, kPackCases);
  const double pieces = 1 + (shape.stride.x > 1 ? (kStepPacks - 1.0) / static_cast<double>(packs) : 0);
  const double step = ((tile.rows + tile.columns) * kPerGatheredLine + tile.columns * pieces * kPerPiece) *
                      (splits_sectors(cases) ? kSplitPacks : 1);
  const auto steps = static_cast<double>(ceil_div(shape.output.pixels() * packs, parts * kStepPacks));
  const auto waves = static_cast<double>(ceil_div(tiles * parts, multiprocessors));
  const double memory = 2.0 * static_cast<double>(FpropProblem{shape, cases}.values_moved()) * kPerMemoryByte;
  return kPerGatheringLaunch + waves * (kPerBlock + tile.rows * tile.columns * kPerResult) +
         overlapped({waves * steps * step, memory / multiprocessors}) + bank_cycles(shape, parts);
}

void add_gathering_plans(const ConvShape& shape, Index cases, int multiprocessors, std::vector<WgradPlan>& plans) {
  const Index steps = ceil_div(shape.output.pixels() * ceil_div(cases, kPackCases), kStepPacks);
  for (int index = 0; index < std::ssize(kGatheringWgradTiles); ++index) {
    const GatheringWgradTile& tile = kGatheringWgradTiles.at(index);
    const Index tiles =
        Index{shape.groups} * ceil_div(shape.group_filters(), tile.rows) * ceil_div(shape.bank_rows(), tile.columns);
    Index last = 0;
    for (const int blocks : {multiprocessors / 2, multiprocessors, 2 * multiprocessors}) {
      const Index parts = shape.local ? shape.output.pixels() : std::clamp<Index>(blocks / tiles, 1, steps);
      if (std::exchange(last, parts) == parts) continue;
      plans.push_back({.filter_boxes = 0,
                       .tap_boxes = 0,
                       .box = {},
                       .gathers = GatheringWgradCut{index, parts},
                       .cycles = gathering_cycles(shape, cases, tile, tiles, parts, multiprocessors)});
    }
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const WgradPlan& plan) {
  if (plan.gathers) {
    const GatheringWgradTile& tile = kGatheringWgradTiles.at(plan.gathers->tile);
    return out << "gathers rows=" << tile.rows << " columns=" << tile.columns << " parts=" << plan.gathers->parts;
  }
  return out << "filter_boxes=" << plan.filter_boxes << " tap_boxes=" << plan.tap_boxes << " slides=" << plan.slides
             << " merges=" << plan.merges_rows << " taps=" << plan.box.taps.area() << " channels=" << plan.box.channels
             << " run=" << plan.run_length << " tiles=" << plan.tiles << " parts=" << plan.parts.full
             << " last=" << plan.parts.runs - plan.parts.shared_runs << " stages=" << plan.stages();
}

std::vector<WgradPlan> wgrad_plans(const ConvShape& shape, Index cases, bool may_merge, int multiprocessors,
                                   Wrap wrap) {
  std::vector<WgradPlan> plans;
  Planner(shape, cases, straddle(cases, kLineLength) + wrap.further_lines(kLineLength), multiprocessors)
      .add_all(false, static_cast<bool>(wrap), plans);
  const double split = cases < kLineLength ? kSplitShortRows : kSplitRows;
  for (WgradPlan& plan : plans)
    plan.cycles *= splits_sectors(cases) ? split : cases % kLineLength != 0 ? kShortLastLine : 1;
  if (const auto rows = may_merge ? MergedRows::of(shape, cases) : std::nullopt) {
    const FpropProblem merged = rows->problem();
    const std::size_t first = plans.size();
    Planner(merged.shape, merged.cases, rows->straddle(kLineLength), multiprocessors).add_all(true, false, plans);
    const auto padded_rows = static_cast<double>(shape.input.size() + shape.output.size());
    for (std::size_t i = first; cases % 8 != 0 && i < plans.size(); ++i)
      plans[i].cycles += kPerLaunch + padded_rows * kPerPaddedRow;
  }
  if (cases % kLineLength != 0) add_gathering_plans(shape, cases, multiprocessors, plans);
  return plans;
}

}  // namespace cudaconv::sm90
