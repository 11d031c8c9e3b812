#include "convnet/fusion/fuse.h"

#include "convnet/fusion/padding.h"
#include "convnet/fusion/rules.h"

namespace convnet {
namespace {

struct Rule {
  bool (*apply)(Rewriter&, Rewriter::Position);
  Fusion from = Fusion::kExact;  // the least fusion that has it
};

// Those that add a sum's terms in another order, or round them elsewhere.
constexpr Fusion kReordering = Fusion::kAllButUpdates;

using Phase = std::vector<Rule>;

// A phase ends before the next starts. Where two rules of a phase apply to one operation, the first does.
const std::vector<Phase>& phases() {
  using namespace rule;
  static const std::vector<Phase> all = {{{concat_in_place}, {drop_copy}, {copy_over_zeros}, {join_adjacent_adds}},
                                         {{merge_batch_norm_grad},
                                          {choose_depthwise},
                                          {merge_depthwise_grads},
                                          {merge_narrow_groups, kReordering},
                                          {average_grad_into_multiply, kReordering},
                                          {merge_rescales, kReordering},
                                          {bias_into_dgrad, kReordering},
                                          {packed_epilogue_into_conv, kReordering}},
                                         {{norm_by_gram_matrix, kReordering}},
                                         {{drop_copy},
                                          {mask_by_signs},
                                          {neuron_grad_into_batch_norm},
                                          {add_into_epilogue},
                                          {step_into_epilogue},
                                          {mask_before_pool_grad}},
                                         {{bias_grad_into_wgrad, kReordering}},
                                         {{merge_1x1_grads, kReordering}},
                                         {{average_by_broadcast_sum, kReordering},
                                          {norm_into_prologues},
                                          {norm_into_1x1, kReordering},
                                          {norm_grad_into_1x1_epilogue, kReordering},
                                          {norm_into_residual_sum, kReordering},
                                          {pool_before_batch_norm, kReordering},
                                          {sums_into_depthwise, kReordering}},
                                         {{norm_grad_into_1x1_prologue, kReordering},
                                          {stored_norm_into_epilogue, kReordering},
                                          {neuron_beside_its_input},
                                          {merge_batch_norm},
                                          {pool_into_response_norm},
                                          {pool_grad_into_response_norm},
                                          {flip_weights_early},
                                          {pool_into_conv, kReordering},
                                          {product_into_update, Fusion::kAll}},
                                         {{sums_into_epilogue, kReordering},
                                          {fuse_stem, kReordering},
                                          {pool_grad_into_wgrad, kReordering},
                                          {stored_moments_into_steps, kReordering},
                                          {join_flips},
                                          {join_vector_updates},
                                          {sparse_dgrad_last},
                                          {logreg_grad_into_softmax}},
                                         {{share_sums, kReordering}},
                                         {{branch_aside}}};
  return all;
}

// Returns whether any rule applied.
bool sweep(Rewriter& program, const Phase& phase, Fusion fusion) {
  bool changed = false;
  program.sweep([&](Rewriter::Position op) {
    for (auto rule = phase.begin(); rule != phase.end() && !op->is_erased;) {
      const bool applied = fusion >= rule->from && rule->apply(program, op);
      changed = changed || applied;
      rule = applied ? phase.begin() : rule + 1;
    }
  });
  return changed;
}

}  // namespace

void fuse(Program& program, Fusion fusion, Backend backend) {
  if (fusion == Fusion::kNone) return;
  Rewriter rewriter(program, backend);
  for (const Phase& phase : phases()) {
    while (sweep(rewriter, phase, fusion)) {
    }
  }
  rewriter.finish();
  if (fusion >= kReordering && rewriter.has_tensor_cores()) take_padding_as_cases(program);
}

}  // namespace convnet
