#include "serve/api/openai_answers.h"

#include <fmt/format.h>

#include <ctime>
#include <random>
#include <utility>

namespace hr::serve {
namespace {

const char* finish_reason_of(const Generation& answer) {
  return answer.finish_reason() == FinishReason::kLength ? "length" : "stop";
}

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

void send_events(Exchange& exchange, std::string events, Response::Part part = Response::Part::kEvents) {
  // The second keeps nginx from holding the events back.
  exchange.respond({.content_type = "text/event-stream",
                    .headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n",
                    .body = std::move(events),
                    .part = part});
}

}  // namespace

int64_t unix_time() { return std::time(nullptr); }

CompletionWriter::CompletionWriter(const CompletionRequest& request, const std::string& model)
    : is_chat_(request.is_chat),
      streams_(request.streams),
      streams_usage_(request.streams_usage),
      repeats_(request.job.repeats) {
  const char* const chat_object = streams_ ? "chat.completion.chunk" : "chat.completion";
  head_ = {{"id", join(is_chat_ ? "chatcmpl-" : "cmpl-", random_id())},
           {"object", is_chat_ ? chat_object : "text_completion"},
           {"created", unix_time()},
           {"model", model}};
}

void CompletionWriter::write(const std::vector<Generation>& answers, Exchange& exchange) const {
  if (streams_) {
    write_stream(answers, exchange);
  } else {
    write_whole(answers, exchange);
  }
}

Json CompletionWriter::object_with(Json choices) const {
  Json object = head_;
  object["choices"] = std::move(choices);
  return object;
}

// A prompt counts once, however many answers it gets.
Json CompletionWriter::usage_of(const std::vector<Generation>& answers) const {
  int64_t prompt = 0;
  int64_t completion = 0;
  for (int64_t i = 0; i < std::ssize(answers); ++i) {
    if (i % repeats_ == 0) prompt += answers[i].prompt_tokens();
    completion += std::ssize(answers[i].tokens());
  }
  return {
      {"prompt_tokens", prompt}, {"completion_tokens", completion}, {"total_tokens", prompt + completion}};
}

void CompletionWriter::write_whole(const std::vector<Generation>& answers, Exchange& exchange) const {
  Json choices = Json::array();
  size_t bytes = 0;
  for (const Generation& answer : answers) {
    bytes += answer.text().size();
    Json choice = {
        {"index", choices.size()}, {"logprobs", nullptr}, {"finish_reason", finish_reason_of(answer)}};
    if (is_chat_) {
      choice["message"] = {{"role", "assistant"}, {"content", answer.text()}};
    } else {
      choice["text"] = answer.text();
    }
    choices.push_back(std::move(choice));
  }
  Json object = object_with(std::move(choices));
  object["usage"] = usage_of(answers);
  exchange.encode(bytes, [object = std::move(object)] { return json_response(object); });
}

std::string CompletionWriter::chunk(size_t index, const Json& delta, const Json& finish_reason) const {
  Json choice = {{"index", index}, {"logprobs", nullptr}, {"finish_reason", finish_reason}};
  if (is_chat_) {
    choice["delta"] = delta;
  } else {
    choice["text"] = delta.value("content", "");
  }
  return server_sent_event(to_text(object_with(Json::array({choice}))));
}

// All answers grow in the same steps of the model, so reading them in turn holds none back for long.
void CompletionWriter::write_stream(const std::vector<Generation>& answers, Exchange& exchange) const {
  std::vector<size_t> open;
  std::string opening;
  for (size_t index = 0; index < answers.size(); ++index) {
    open.push_back(index);
    if (is_chat_) opening += chunk(index, {{"role", "assistant"}, {"content", ""}}, nullptr);
  }
  send_events(exchange, std::move(opening));

  const auto send_next_and_say_if_done = [&](size_t index) {
    const std::optional<std::string> piece = answers[index].next();
    send_events(exchange, piece ? chunk(index, {{"content", *piece}}, nullptr)
                                : chunk(index, Json::object(), finish_reason_of(answers[index])));
    return !piece;
  };
  while (!open.empty()) std::erase_if(open, send_next_and_say_if_done);

  std::string closing;
  if (streams_usage_) {
    Json last = object_with(Json::array());
    last["usage"] = usage_of(answers);
    closing = server_sent_event(to_text(last));
  }
  send_events(exchange, closing + server_sent_event("[DONE]"), Response::Part::kLastEvents);
}

}  // namespace hr::serve
