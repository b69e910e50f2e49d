// Something that is served under a name.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/flow.h"
#include "serve/exchange/exchange.h"
#include "serve/models/arrays.h"

namespace hr::serve {

/// What is known of an input or an output.
struct Port {
  static Port of(std::string name, const TensorSpec& spec);
  /// A function declares nothing, but the protocol has no word for that. It shows as one or more texts.
  static Port undeclared(std::string name) {
    return {std::move(name), kBytesType, {-1}, /*is_declared=*/false};
  }

  std::string name;
  std::string_view datatype;
  /// An open size is -1.
  Shape shape;
  bool is_declared = true;
};

/// The work that it has done so far.
struct Activity {
  /// The messages that were run, and the calls that this took.
  int64_t messages = 0;
  int64_t runs = 0;
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  std::map<std::string, FlowStats::Node> nodes = {};
};

class Endpoint {
 public:
  enum class Kind { kModel, kPipeline, kLanguageModel };

  Endpoint(Kind kind, std::string name) : kind(kind), name(std::move(name)) {}
  virtual ~Endpoint() = default;

  virtual Activity activity() const = 0;
  /// A pipeline's owner may close it.
  virtual bool is_ready() const { return true; }
  /// Whether the caller is one of its own functions.
  virtual bool owns_this_thread() const { return false; }

  /// "model", "pipeline" or "language model".
  std::string_view kind_name() const;

  const Kind kind;
  const std::string name;
  /// A model from a hub also answers to its whole name there.
  std::string hub_name;
  int64_t version = 1;
  std::vector<Port> inputs, outputs;
  /// The most requests that it joins, or 0 if it does not.
  int64_t max_batch = 0;
  Ledger ledger;
};

/// A model or a pipeline.
class TensorEndpoint : public Endpoint {
 public:
  /// One for each output. A pipeline may skip any.
  using Outputs = std::vector<std::optional<Array>>;

  using Endpoint::Endpoint;

  /// Takes one array for each input. Unless the request fails, it calls `on_outputs` on some thread, while it
  /// keeps the exchange alive.
  virtual void infer(const ExchangePointer& exchange, std::vector<Array> arrays, Timeout timeout,
                     std::function<void(Outputs)> on_outputs) = 0;
};

}  // namespace hr::serve
