// The optimisers' updates of one parameter.
#pragma once

#include "convnet/kernels/update.h"
#include "convnet/ops/op.h"

namespace convnet::op {

/// A column of the table of rates, at the row that the clock gives.
struct Rate {
  Peek clock, table;
  Index column;

  Operands operands() const { return {clock, table}; }
  RateRef on(const Launch& launch) const { return {launch[clock], launch[table], column}; }
};

/// What every optimiser has.
struct Update {
  UpdateSettings settings;
  Rate rate;
  Peek halt;
  InOut values, increments;
  Out narrow;

  Operands operands() const { return {values, increments, narrow, rate.operands(), halt}; }
  UpdateStep step(const Launch& on) const { return {settings, rate.on(on)}; }
  UpdateState state(const Launch& on) const { return {on[values], on[increments], on.optional(narrow)}; }

  /// A gradient that lasts over several passes is cleared as it is read.
  Operands reading(Tensor gradient) const {
    return settings.clears_gradient ? Operands{operands(), InOut(gradient)} : Operands{operands(), In(gradient)};
  }
};

struct SgdUpdate {
  static constexpr const char* kName = "sgd_update";

  Update update;
  Tensor gradient;

  Operands operands() const { return update.reading(gradient); }
  void run(const Launch& on) const { sgd_update(on.context, update.step(on), on[gradient], update.state(on)); }
};

/// Of up to kMostVectorUpdates biases and scales.
struct SgdUpdates {
  static constexpr const char* kName = "sgd_updates";

  std::vector<SgdUpdate> each;

  Operands operands() const {
    std::vector<Operands> all;
    all.reserve(each.size());
    for (const SgdUpdate& one : each) all.push_back(one.operands());
    return {all};
  }

  void run(const Launch& on) const {
    std::vector<VectorUpdate> all;
    all.reserve(each.size());
    for (const auto& [update, gradient] : each) all.push_back({update.step(on), on[gradient], update.state(on)});
    sgd_updates(on.context, all);
  }
};

/// Its gradient is x * transpose(dy), which is never stored.
struct SgdUpdateByProduct {
  static constexpr const char* kName = "sgd_update_by_product";

  Update update;
  In x, dy;

  Operands operands() const { return {update.operands(), x, dy}; }
  double flops(const Tensors& tensors) const {
    return 2.0 * static_cast<double>(tensors[x].rows * tensors[x].cols) * static_cast<double>(tensors[dy].rows);
  }
  void run(const Launch& on) const {
    sgd_update_by_product(on.context, update.step(on), on[x], on[dy], update.state(on));
  }
};

struct AdamWUpdate {
  static constexpr const char* kName = "adamw_update";

  Update update;
  UpdateCount count;
  Tensor gradient;
  InOut squares;

  Operands operands() const { return {update.reading(gradient), squares}; }
  void run(const Launch& on) const {
    adamw_update(on.context, update.step(on), count, on[gradient], update.state(on), on[squares]);
  }
};

struct MuonUpdate {
  static constexpr const char* kName = "muon_update";
  static constexpr bool kUsesBlas = true;

  Update update;
  InOut gradient;
  Out step, next_step, gram, polynomial, norms;  // as in MuonSpace

  Operands operands() const { return {update.operands(), gradient, step, next_step, gram, polynomial, norms}; }

  // Each round makes the Gram matrix, squares it, and multiplies the step by their polynomial.
  double flops(const Tensors& tensors) const {
    const auto side = static_cast<double>(tensors[gram].rows);
    const auto size = static_cast<double>(tensors[step].rows * tensors[step].cols);
    return 2 * side * (2 * size + side * side) * update.settings.optimizer.muon_rounds;
  }

  void run(const Launch& on) const {
    muon_update(on.context, update.step(on), on[gradient], update.state(on),
                {on[step], on[next_step], on[gram], on[polynomial], on[norms]});
  }
};

struct Constrain {
  static constexpr const char* kName = "constrain";

  Constraint constraint;
  InOut values;
  Out narrow;

  Operands operands() const { return {values, narrow}; }
  void run(const Launch& on) const { constrain(on.context, constraint, on[values], on.optional(narrow)); }
};

/// gradient (+)= rate * part
struct AddAtRate {
  static constexpr const char* kName = "add_at_rate";

  In part;
  Rate rate;
  Target gradient;

  Operands operands() const { return {gradient, part, rate.operands()}; }
  void run(const Launch& on) const {
    add_at_rate(on.context, on[part], rate.on(on), on[gradient], gradient.accumulate);
  }
};

}  // namespace convnet::op
