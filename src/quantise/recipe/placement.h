// Which nodes between the layers of a static model read bytes.
#pragma once

#include <map>
#include <vector>

#include "quantise/recipe/forms.h"

namespace hr::quantise {

/// For each such node, the places of the inputs that are quantised.
using Placement = std::map<const NodeDef*, std::vector<size_t>>;

/// Sums, pools and their like read bytes if they lie on the way from a convolution of kInt8 to any other
/// layer of that form. No rounding comes before an activation, so that it joins the convolution.
Placement place_quantisers(const GraphDef& graph, const ValueShapes& shapes, const std::vector<Layer>& layers,
                           const Forms& forms);

/// Whether the node's results hold only values of its first input, so that they can keep its range.
bool only_selects(const NodeDef& node);

}  // namespace hr::quantise
