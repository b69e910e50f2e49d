#pragma once

#include "plan/backend.h"

namespace hr::cuda {

/// Puts the chosen products in the forms that cuBLAS and cuDNN take.
ir::Program prepare(ir::Program program, const NodeFilter& is_chosen, bool uses_bf16);

/// Whether `prepare` has given the node a form that only the GPU can run.
bool is_prepared(const ir::Node& node);

}  // namespace hr::cuda
