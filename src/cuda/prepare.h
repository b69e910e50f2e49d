#pragma once

#include "plan/backend.h"

namespace hr::cuda {

/// Puts the chosen products in the forms that cuBLAS and cuDNN take.
ir::Program prepare(ir::Program program, const NodeFilter& is_chosen, bool uses_bf16);

/// Whether `prepare` has given the node a form that only the GPU can run.
bool is_prepared(const ir::Node& node);

/// Whether cuDNN can take the window. It pads both ends alike, by less than a window, and works out the
/// result's size itself.
bool is_padded_evenly(const ir::Window& window, const Shape& x);

}  // namespace hr::cuda
