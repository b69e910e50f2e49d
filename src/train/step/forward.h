#pragma once

#include <vector>

#include "engine/compiler.h"
#include "ir/program.h"
#include "lower/driver/stage.h"
#include "train/network/network.h"

namespace hr::train {

/// The forward pass for a batch of `inputs`, whatever batch size the file was exported with. It has been
/// through the passes that gradients can follow, and its outputs have samples along axis 0. Throws
/// InputError or ModelError.
ir::Program lower_forward_pass(const Compiler& compiler, const Network& network,
                               const std::vector<ir::Type>& inputs, lower::Mode mode);

}  // namespace hr::train
