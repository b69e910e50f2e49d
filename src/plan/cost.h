// How much work a node is, by its types alone.
#pragma once

#include "ir/program.h"

namespace hr {

/// Whether its time goes into multiplying rather than into moving data.
bool is_product(const ir::Node& node);
/// A multiply-add counts as two, and any function of one value as one.
int64_t flops_of(const ir::Program& program, const ir::Node& node);
int64_t bytes_moved_by(const ir::Program& program, const ir::Node& node);
/// On one core. It is good enough to compare steps.
double estimated_microseconds(const ir::Program& program, const ir::Node& node);

}  // namespace hr
