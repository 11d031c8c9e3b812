#include "cudaconv/merge_groups.h"

#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

constexpr int kTileChannels = 64;

// A filter's own rows are one run of those of its merged group.
struct OwnRows {
  explicit OwnRows(const ConvShape& shape)
      : count(static_cast<int>(shape.bank_rows())),
        group_filters(shape.group_filters()),
        merged(shape.groups / with_merged_groups(shape).groups) {}

  NVMATRIX_HD Index first(Index filter) const {
    return Index{static_cast<int>(filter) / group_filters % merged} * count;
  }

  int count, group_filters, merged;
};

template <class T>
struct Spread {
  OwnRows own;
  Ref<T> weights, spread;

  NVMATRIX_HD void operator()(Index row, Index filter) const {
    const Index within = row - own.first(filter);
    spread.set(row, filter, within >= 0 && within < own.count ? weights.get(within, filter) : 0);
  }
};

template <class T>
struct Pick {
  OwnRows own;
  Ref<T> spread, weights;
  bool accumulate;

  NVMATRIX_HD void operator()(Index row, Index filter) const {
    weights.set(row, filter, spread.get(own.first(filter) + row, filter) + (accumulate ? weights.get(row, filter) : 0));
  }
};

void require_both(const Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& spread) {
  shape.validate();
  nvmatrix::require(context, weights, shape.weight_rows(), shape.output.channels, weights.dtype(), "the weights");
  nvmatrix::require(context, spread, with_merged_groups(shape).weight_rows(), shape.output.channels, weights.dtype(),
                    "the spread weights");
}

}  // namespace

ConvShape with_merged_groups(ConvShape shape) {
  int merged = shape.local ? 1 : kTileChannels / std::max(shape.group_channels(), shape.group_filters());
  while (merged > 1 && shape.groups % merged != 0) --merged;
  shape.groups /= std::max(merged, 1);
  return shape;
}

void spread_weights(Context& context, const ConvShape& shape, const NVMatrix& weights, const NVMatrix& spread) {
  require_both(context, shape, weights, spread);
  with_float_type(weights.dtype(), [&]<class T>() {
    launch(context, spread.rows(), spread.cols(), Spread<T>{OwnRows(shape), Ref<T>(weights), Ref<T>(spread)});
  });
}

void pick_weights(Context& context, const ConvShape& shape, const NVMatrix& spread, const NVMatrix& weights,
                  bool accumulate) {
  require_both(context, shape, weights, spread);
  with_float_type(weights.dtype(), [&]<class T>() {
    launch(context, weights.rows(), weights.cols(),
           Pick<T>{OwnRows(shape), Ref<T>(spread), Ref<T>(weights), accumulate});
  });
}

}  // namespace cudaconv
