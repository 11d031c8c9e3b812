// The rules of fusion. Each looks at one operation, and either changes the program and returns true, or changes
// nothing. It knows of no other rule: fuse.cpp lists them, and runs them until none applies.
#pragma once

#include "convnet/fusion/rewriter.h"

namespace convnet::rule {

using Position = Rewriter::Position;

// views.cpp
bool concat_in_place(Rewriter& program, Position op);
bool drop_copy(Rewriter& program, Position op);
bool join_adjacent_adds(Rewriter& program, Position op);
bool copy_over_zeros(Rewriter& program, Position op);

// steps.cpp
bool step_into_epilogue(Rewriter& program, Position op);
bool neuron_beside_its_input(Rewriter& program, Position op);
bool add_into_epilogue(Rewriter& program, Position op);
bool mask_by_signs(Rewriter& program, Position op);

// batch_norm.cpp
bool merge_batch_norm(Rewriter& program, Position op);
bool merge_batch_norm_grad(Rewriter& program, Position op);
bool neuron_grad_into_batch_norm(Rewriter& program, Position op);
bool sums_into_epilogue(Rewriter& program, Position op);
bool sums_into_depthwise(Rewriter& program, Position op);
bool share_sums(Rewriter& program, Position op);
bool norm_into_prologues(Rewriter& program, Position op);
bool norm_into_residual_sum(Rewriter& program, Position op);
bool stored_norm_into_epilogue(Rewriter& program, Position op);
bool stored_moments_into_steps(Rewriter& program, Position op);

// broadcast.cpp
bool average_by_broadcast_sum(Rewriter& program, Position op);
bool average_grad_into_multiply(Rewriter& program, Position op);

// rescale.cpp
bool merge_rescales(Rewriter& program, Position op);
bool bias_into_dgrad(Rewriter& program, Position op);

// gram_norm.cpp
bool norm_by_gram_matrix(Rewriter& program, Position op);

// conv1x1.cpp
bool merge_1x1_grads(Rewriter& program, Position op);
bool norm_into_1x1(Rewriter& program, Position op);
bool norm_grad_into_1x1_epilogue(Rewriter& program, Position op);
bool norm_grad_into_1x1_prologue(Rewriter& program, Position op);

// groups.cpp
bool merge_narrow_groups(Rewriter& program, Position op);

// channel_packs.cpp
bool packed_epilogue_into_conv(Rewriter& program, Position op);

// softmax.cpp
bool logreg_grad_into_softmax(Rewriter& program, Position op);

// strided_dgrad.cpp
bool sparse_dgrad_last(Rewriter& program, Position op);

// depthwise.cpp
bool choose_depthwise(Rewriter& program, Position op);
bool merge_depthwise_grads(Rewriter& program, Position op);

// branches.cpp
bool branch_aside(Rewriter& program, Position op);

// pools.cpp
bool pool_before_batch_norm(Rewriter& program, Position op);
bool mask_before_pool_grad(Rewriter& program, Position op);
bool pool_into_conv(Rewriter& program, Position op);
bool pool_into_response_norm(Rewriter& program, Position op);
bool pool_grad_into_response_norm(Rewriter& program, Position op);

// stem.cpp
bool fuse_stem(Rewriter& program, Position op);
bool pool_grad_into_wgrad(Rewriter& program, Position op);

// weights.cpp
bool flip_weights_early(Rewriter& program, Position op);
bool join_flips(Rewriter& program, Position op);
bool join_vector_updates(Rewriter& program, Position op);
bool bias_grad_into_wgrad(Rewriter& program, Position op);
bool product_into_update(Rewriter& program, Position op);

// What rules share.

/// The operation's Result, if that is just this tensor and the steps fit after those that it has.
const Result* open_result(Rewriter& program, const std::optional<Position>& op, Tensor tensor, const Steps& steps);

/// Has an operation whose epilogue ends in a ReLU also leave its signs: a byte for each pack, with a bit for each
/// value.
Tensor add_signs(Rewriter& program, Position op);

/// Whether one kernel should give both gradients of the convolution of x.
bool suits_1x1_grads(Rewriter& program, const cudaconv::ConvShape& shape, Tensor x);

/// The operation at a position that may be empty, if it is of that type.
template <class Value>
const Value* value_at(const std::optional<Position>& op) {
  return op ? (*op)->as<Value>() : nullptr;
}

}  // namespace convnet::rule
