// The executors. All that they would decide during a run is known before it, so each is an order of steps.
#pragma once

#include "plan/plan.h"

namespace hr {

/// Sorts steps that are in the order of their nodes, forms the waves, and marks the waits for the device.
void order_steps(Plan& plan, const Ordering& ordering, bool has_device);

}  // namespace hr
