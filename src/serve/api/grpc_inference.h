// The Open Inference Protocol's ModelInferRequest and ModelInferResponse.
#pragma once

#include "serve/models/catalogue.h"

namespace hr::serve {

/// Throws protozero::exception on a message that is not protobuf.
void infer_over_grpc(const Catalogue& catalogue, const ExchangePointer& exchange);

}  // namespace hr::serve
