#pragma once

#include "lower/driver/source.h"

namespace hr {

/// Throws ModelError if a tree reads a feature that its rows lack whatever the inputs' sizes are. Trees that
/// follow a host operator are only checked when they run.
void check_tree_features(const lower::Source& source);

}  // namespace hr
