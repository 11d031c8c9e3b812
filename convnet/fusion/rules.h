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

// steps.cpp
bool step_into_epilogue(Rewriter& program, Position op);
bool add_into_epilogue(Rewriter& program, Position op);

// batch_norm.cpp
bool merge_batch_norm(Rewriter& program, Position op);
bool merge_batch_norm_grad(Rewriter& program, Position op);
bool neuron_grad_into_batch_norm(Rewriter& program, Position op);

// pools.cpp
bool mask_before_pool_grad(Rewriter& program, Position op);
bool pool_into_conv(Rewriter& program, Position op);
bool pool_into_response_norm(Rewriter& program, Position op);
bool pool_grad_into_response_norm(Rewriter& program, Position op);

// weights.cpp
bool flip_weights_early(Rewriter& program, Position op);
bool bias_grad_into_wgrad(Rewriter& program, Position op);
bool product_into_update(Rewriter& program, Position op);

/// The operation at a position that may be empty, if it is of that type.
template <class Value>
const Value* value_at(const std::optional<Position>& op) {
  return op ? (*op)->as<Value>() : nullptr;
}

}  // namespace convnet::rule
