#pragma once

#include "plan/plan.h"

namespace hr {

/// Gives each value a place and sizes the arenas, for the order and the waves that the steps have.
void plan_memory(Plan& plan);

}  // namespace hr
