// Completions in OpenAI's form, whole or as a stream.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/json.h"
#include "headrace/language_model.h"
#include "serve/api/openai_options.h"

namespace hr::serve {

class CompletionWriter {
 public:
  CompletionWriter(const CompletionRequest& request, const std::string& model);

  /// Waits for the answers, and sends them.
  void write(const std::vector<Generation>& answers, Exchange& exchange) const;

 private:
  Json object_with(Json choices) const;
  std::string chunk(size_t index, const Json& delta, const Json& finish_reason) const;
  Json usage_of(const std::vector<Generation>& answers) const;
  void write_whole(const std::vector<Generation>& answers, Exchange& exchange) const;
  void write_stream(const std::vector<Generation>& answers, Exchange& exchange) const;

  bool is_chat_, streams_, streams_usage_;
  int64_t repeats_;
  /// What all objects of the answer start with.
  Json head_;
};

/// In seconds since 1970.
int64_t unix_time();

}  // namespace hr::serve
