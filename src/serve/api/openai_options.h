// What a request for completions asks for.
#pragma once

#include <string>
#include <vector>

#include "formats/json.h"
#include "serve/models/language_endpoint.h"

namespace hr::serve {

struct CompletionRequest {
  bool is_chat;
  bool streams = false;
  bool streams_usage = false;
  /// Its `read` is left empty.
  GenerationJob job = {};
};

/// Throws InputError on an option that is wrong, unknown, or not supported at this value.
CompletionRequest read_completion_request(const Json& json, bool is_chat);

}  // namespace hr::serve
