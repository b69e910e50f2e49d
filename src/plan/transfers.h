#pragma once

#include "plan/backend.h"

namespace hr {

/// Adds a kTransfer wherever a value crosses between the host and the device. Constants are on both.
/// Every output gets one too, and so does every input that has no side, so that the same plan serves wherever
/// the caller keeps them.
ir::Program insert_transfers(const ir::Program& program, const NodeFilter& runs_on_device);

}  // namespace hr
