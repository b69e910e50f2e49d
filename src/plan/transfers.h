#pragma once

#include "plan/backend.h"

namespace hr {

/// Adds a kTransfer wherever a value crosses between the host and the device. Constants are on both.
/// Outputs and inputs without a side get one too, so that the same plan serves wherever the caller has them.
ir::Program insert_transfers(const ir::Program& program, const NodeFilter& runs_on_device);

}  // namespace hr
