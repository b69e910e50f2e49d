#include "serve/api/metrics.h"

#include <fmt/format.h>

#include <deque>

namespace hr::serve {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char letter : printable(value)) {
    if (letter == '\\' || letter == '"') escaped += '\\';
    escaped += letter;
  }
  return fmt::format(R"({}="{}")", name, escaped);
}

// A metric's samples must stand together, though they are gathered model by model.
class Family {
 public:
  Family(std::string_view name, std::string_view type, std::string_view help)
      : name_(join("headrace_", name)),
        text_(fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type)) {}

  template <class Number>
  void add(std::string_view labels, Number value, std::string_view suffix = "") {
    text_ += fmt::format("{}{}{} {}\n", name_, suffix, labels.empty() ? "" : join("{", labels, "}"), value);
  }
  const std::string& text() const { return text_; }

 private:
  std::string name_, text_;
};

class MetricsWriter {
 public:
  void add_server(const Commons& commons) {
    for (const auto& [status, count] : commons.unrouted.by_status) {
      if (status != Status::kOk) add_requests(R"(model="",version="")", status, count);
    }
    connections_.add("", commons.connections);
    held_bytes_.add("", commons.budget.used.load());
  }

  void add_model(const Endpoint& endpoint) {
    const std::string labels =
        join(label("model", endpoint.name), ",", label("version", join(endpoint.version)));
    const Ledger& ledger = endpoint.ledger;
    for (const auto& [status, count] : ledger.by_status) add_requests(labels, status, count);
    add_durations(labels, ledger);
    open_.add(labels, ledger.open.load());

    const Activity activity = endpoint.activity();
    if (endpoint.kind != Endpoint::Kind::kPipeline) runs_.add(labels, activity.runs);
    if (endpoint.kind == Endpoint::Kind::kLanguageModel) {
      prompt_tokens_.add(labels, activity.prompt_tokens);
      generated_tokens_.add(labels, activity.generated_tokens);
    }
    for (const auto& [name, node] : activity.nodes) {
      const std::string node_labels = join(labels, ",", label("node", name));
      messages_.add(node_labels, node.processed);
      busy_.add(node_labels, node.busy_s);
    }
  }

  std::string text() const {
    std::string all;
    for (const Family& family : families_) all += family.text();
    return all;
  }

 private:
  Family& family(std::string_view name, std::string_view type, std::string_view help) {
    return families_.emplace_back(name, type, help);
  }

  void add_requests(std::string_view labels, Status status, int64_t count) {
    requests_.add(join(labels, ",", label("code", join(static_cast<int>(status)))), count);
  }

  void add_durations(const std::string& labels, const Ledger& ledger) {
    int64_t count = 0;
    for (size_t i = 0; i < ledger.buckets.size(); ++i) {
      count += ledger.buckets[i];
      const std::string bound =
          i < Ledger::kBucketSeconds.size() ? fmt::to_string(Ledger::kBucketSeconds[i]) : "+Inf";
      durations_.add(join(labels, ",", label("le", bound)), count, "_bucket");
    }
    durations_.add(labels, ledger.answered.seconds, "_sum");
    durations_.add(labels, count, "_count");
  }

  std::deque<Family> families_;
  Family& requests_ = family("requests_total", "counter",
                             "Requests that have ended, by HTTP status. 499 is a client that left.");
  Family& durations_ =
      family("request_duration_seconds", "histogram", "From a request's first byte to its answer.");
  Family& open_ = family("open_requests", "gauge", "Requests that wait or run.");
  Family& runs_ =
      family("model_runs_total", "counter", "Runs of the model, each of which may serve several requests.");
  Family& messages_ = family("node_messages_total", "counter", "Messages that a node has run on.");
  Family& busy_ = family("node_busy_seconds_total", "counter", "The time that a node's replicas have run.");
  Family& prompt_tokens_ = family("prompt_tokens_total", "counter", "Tokens of prompts.");
  Family& generated_tokens_ = family("generated_tokens_total", "counter", "Tokens of answers.");
  Family& connections_ = family("connections", "gauge", "Open connections.");
  Family& held_bytes_ = family("held_bytes", "gauge", "The memory of open requests and unsent answers.");
};

}  // namespace

std::string write_metrics(const Catalogue& catalogue, const Commons& commons) {
  MetricsWriter writer;
  for (const auto& endpoint : catalogue.all()) writer.add_model(*endpoint);
  writer.add_server(commons);
  return writer.text();
}

}  // namespace hr::serve
