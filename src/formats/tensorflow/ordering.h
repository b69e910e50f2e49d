// From a file's nodes to the flat, sorted list that is translated.
#pragma once

#include <vector>

#include "formats/tensorflow/file.h"

namespace hr::tensorflow {

/// The file's nodes, with the body of a function in the place of each call.
std::vector<Node> inline_calls(const File& file);

/// A file does not name its outputs. They are the nodes that compute something which nothing reads.
std::vector<const Node*> find_outputs(const std::vector<Node>& nodes);

/// All that `outputs` need, each after its inputs. Throws ModelError for a missing node or a cycle.
std::vector<const Node*> nodes_needed_for(const std::vector<const Node*>& outputs,
                                          const std::vector<Node>& nodes);

}  // namespace hr::tensorflow
