// The "linear", "dataflow" and "parallel" executors. All that they would decide during a run is known before
// it, so each is only an order of the steps.
#pragma once

#include "plan/plan.h"

namespace hr {

/// Reorders the steps, which come in the order of their nodes. It also forms the waves and marks the waits
/// for the device.
void order_steps(Plan& plan, const Ordering& ordering, bool has_device);

}  // namespace hr
