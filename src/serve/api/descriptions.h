// What the server says of itself and its models, in the JSON of the Open Inference Protocol and of Triton's
// extensions.
#pragma once

#include <string>
#include <vector>

#include "formats/json.h"
#include "serve/models/catalogue.h"

namespace hr::serve {

Json describe_server();
Json describe_model(const Catalogue& catalogue, const Endpoint& endpoint);
Json describe_config(const Endpoint& endpoint);
Json describe_repository(const Catalogue& catalogue);
/// Of one model, or of all if it is null. Only the loop may ask.
Json describe_statistics(const Catalogue& catalogue, const Endpoint* only);

}  // namespace hr::serve
