// A pipeline. Each element of a BYTES input is a message of its own, and arrays go whole to each.
#pragma once

#include <memory>
#include <string>

#include "serve/models/endpoint.h"

namespace hr::serve {

/// Starts the flow. Throws ModelError if it takes no requests, and NodeError if a node cannot be set up.
std::unique_ptr<Endpoint> make_pipeline_endpoint(std::string name, std::shared_ptr<FlowGraph> flow);

}  // namespace hr::serve
