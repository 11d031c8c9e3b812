// A long reduction is cut into parts, whose results go to scratch memory and are joined by a second launch.
// Running totals are doubles; only the lanes of one pack are joined in the element's own maths type.
#include "nvmatrix/reduce.h"

#include <limits>

#include "nvmatrix/copy.h"
#include "nvmatrix/kernel/any_ref.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/math.h"
#include "nvmatrix/kernel/pack.h"

namespace nvmatrix {
namespace {

using namespace kernel;

constexpr Index kPacksPerPart = 2048;
constexpr Index kRowsPerPart = 64;
constexpr Index kMaxParts = 1024;

struct Reducer {
  Reduction reduction;

  NVMATRIX_HD double identity() const {
    if (reduction == Reduction::kMax) return -HUGE_VAL;
    return reduction == Reduction::kMin ? HUGE_VAL : 0.0;
  }

  template <class R>
  NVMATRIX_HD R term(R x) const {
    if (reduction == Reduction::kSumAbs) return std::abs(x);
    return reduction == Reduction::kSumSquares ? x * x : x;
  }

  template <class R>
  NVMATRIX_HD R operator()(R a, R b) const {
    if (reduction == Reduction::kMax) return larger(a, b);
    return reduction == Reduction::kMin ? smaller(a, b) : a + b;
  }
};

// Where results go: a row or a column.
struct Results {
  AnyRef output;
  bool is_row;
  bool accumulate;

  NVMATRIX_HD void put(Reducer reducer, Index i, double value) const {
    const Index row = is_row ? 0 : i;
    const Index col = is_row ? i : 0;
    output.set(row, col, accumulate ? reducer(output.get<double>(row, col), value) : value);
  }
};

template <class T>
struct ReduceRuns {
  Ref<T> x;
  Reducer reducer;
  Results results;
  Index run_rows, row_packs, parts, part_packs;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index item) const {
    const Index begin = item % parts * part_packs;
    const Index end = smaller(begin + part_packs, run_rows * row_packs);
    // Stepping by rows and packs keeps divisions out of the loop.
    const Index row_step = team.size() / row_packs;
    const Index pack_step = team.size() % row_packs;
    Index row = item / parts * run_rows + (begin + team.rank()) / row_packs;
    Index pack = (begin + team.rank()) % row_packs;
    double total = reducer.identity();
    for (Index i = begin + team.rank(); i < end; i += team.size()) {
      total = reducer(total, static_cast<double>(reduce_pack(row, pack)));
      row += row_step;
      pack += pack_step;
      if (pack >= row_packs) {
        pack -= row_packs;
        ++row;
      }
    }
    total = team.reduce(total, reducer);
    if (team.rank() == 0) results.put(reducer, item, total);
  }

  NVMATRIX_HD Real<T> reduce_pack(Index row, Index pack) const {
    const Pack<T> values = x.load(row, pack);
    const auto lanes = static_cast<int>(smaller<Index>(x.cols() - pack * kLanes<T>, kLanes<T>));
    Real<T> total = reducer.term(values[0]);
    NVMATRIX_UNROLL
    for (int i = 1; i < kLanes<T>; ++i) {
      if (i < lanes) total = reducer(total, reducer.term(values[i]));
    }
    return total;
  }
};

struct ReduceColumns {
  AnyRef x;
  Reducer reducer;
  double* partials;  // columns by parts
  Index rows, parts, part_rows;

  NVMATRIX_HD void operator()(Index part, Index col) const {
    double total = reducer.identity();
    for (Index row = part * part_rows; row < smaller((part + 1) * part_rows, rows); ++row) {
      total = reducer(total, reducer.term(x.get<double>(row, col)));
    }
    partials[col * parts + part] = total;
  }
};

struct JoinParts {
  const double* partials;
  Reducer reducer;
  Results results;
  Index parts;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index item) const {
    double total = reducer.identity();
    for (Index part = team.rank(); part < parts; part += team.size())
      total = reducer(total, partials[item * parts + part]);
    total = team.reduce(total, reducer);
    if (team.rank() == 0) results.put(reducer, item, total);
  }
};

struct Candidate {
  double value;
  Index place;
};

struct FirstMaximum {
  NVMATRIX_HD Candidate operator()(Candidate a, Candidate b) const {
    if (a.value == b.value || (is_nan(a.value) && is_nan(b.value))) return a.place < b.place ? a : b;
    return a.value > b.value || is_nan(a.value) ? a : b;
  }
};

struct Argmax {
  AnyRef x;
  Results results;
  Index length;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index item) const {
    Candidate best{-HUGE_VAL, length};
    for (Index i = team.rank(); i < length; i += team.size()) {
      best = FirstMaximum{}(best, {results.is_row ? x.get<double>(i, item) : x.get<double>(item, i), i});
    }
    best = team.reduce(best, FirstMaximum{});
    if (team.rank() == 0) results.put({}, item, static_cast<double>(best.place));
  }
};

void require_input(const Context& context, const NVMatrix& x) {
  require(context, x, x.rows(), x.cols(), x.dtype(), "the input of a reduction");
  if (x.size() == 0) throw OperandError("cannot reduce an empty matrix (", x, ')');
}

DType floating_or_default(DType dtype) { return is_floating(dtype) ? dtype : DType::kFloat32; }

double* partials_for(Context& context, Index count) {
  return static_cast<double*>(context.scratch(count * size_of(DType::kFloat64)));
}

void argmax(Context& context, const NVMatrix& x, const NVMatrix& output, bool of_columns) {
  require_input(context, x);
  require(context, output, of_columns ? 1 : x.rows(), of_columns ? x.cols() : 1, DType::kInt32, "argmax: the output");
  const Index length = of_columns ? x.rows() : x.cols();
  if (length > std::numeric_limits<std::int32_t>::max())
    throw OperandError("argmax: the places in ", x, " exceed int32");
  launch_teams(context, output.size(), length, Argmax{AnyRef::of(x), {AnyRef::of(output), of_columns, false}, length});
}

}  // namespace

void reduce_rows(Context& context, Reduction reduction, const NVMatrix& x, const NVMatrix& output, bool accumulate) {
  require_input(context, x);
  const Index runs = output.size();
  const bool is_row = output.rows() == 1;
  require(context, output, is_row ? 1 : runs, is_row ? runs : 1, floating_or_default(output.dtype()),
          "reduce_rows: the output");
  if (runs == 0 || x.rows() % runs != 0)
    throw OperandError("cannot cut the rows of ", x, " into ", runs, " equal runs");
  const Index run_packs = x.rows() / runs * pack_count(x);
  const Index parts = std::min(ceil_div(run_packs, kPacksPerPart), ceil_div(kMaxParts, runs));
  const Index part_packs = ceil_div(run_packs, parts);
  const Results results{AnyRef::of(output), is_row, accumulate};
  double* partials = parts > 1 ? partials_for(context, runs * parts) : nullptr;
  with_float_type(x.dtype(), [&]<class T>() {
    const Results first = parts > 1 ? Results{{partials, 0, DType::kFloat64}, true, false} : results;
    launch_teams(context, runs * parts, part_packs,
                 ReduceRuns<T>{Ref<T>(x), {reduction}, first, x.rows() / runs, pack_count(x), parts, part_packs});
  });
  if (parts > 1) launch_teams(context, runs, parts, JoinParts{partials, {reduction}, results, parts});
}

void reduce_cols(Context& context, Reduction reduction, const NVMatrix& x, const NVMatrix& output) {
  require_input(context, x);
  require(context, output, 1, x.cols(), floating_or_default(output.dtype()), "reduce_cols: the output");
  const Index parts = std::min(ceil_div(x.rows(), kRowsPerPart), kMaxParts);
  double* partials = partials_for(context, x.cols() * parts);
  launch(context, parts, x.cols(),
         ReduceColumns{AnyRef::of(x), {reduction}, partials, x.rows(), parts, ceil_div(x.rows(), parts)});
  launch_teams(context, x.cols(), parts, JoinParts{partials, {reduction}, {AnyRef::of(output), true, false}, parts});
}

double reduce_all(Context& context, Reduction reduction, const NVMatrix& x) {
  const NVMatrix result(1, 1, DType::kFloat64, context.device());
  reduce_rows(context, reduction, x, result);
  return to_vector<double>(context, result).front();
}

void argmax_rows(Context& context, const NVMatrix& x, const NVMatrix& output) { argmax(context, x, output, false); }

void argmax_cols(Context& context, const NVMatrix& x, const NVMatrix& output) { argmax(context, x, output, true); }

}  // namespace nvmatrix
