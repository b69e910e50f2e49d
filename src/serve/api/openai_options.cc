#include "serve/api/openai_options.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "serve/api/json_body.h"
#include "serve/exchange/limits.h"

namespace hr::serve {
namespace {

// They say who asks, or how the work should be billed, stored or cached. None changes an answer.
const std::vector<std::string> kHarmlessOptions = {
    "user",         "safety_identifier",  "metadata",
    "service_tier", "prompt_cache_key",   "prompt_cache_retention",
    "cache_prompt", "parallel_tool_calls"};
const std::vector<std::string> kSharedOptions = {"model",      "stream",          "stream_options",
                                                 "n",          "max_tokens",      "temperature",
                                                 "top_p",      "top_k",           "min_p",
                                                 "seed",       "repeat_penalty",  "stop",
                                                 "ignore_eos", "response_format", "repetition_penalty"};

// Each option that is not supported, with the values at which it does nothing.
std::vector<std::pair<std::string, std::vector<Json>>> unsupported_options(bool is_chat) {
  std::vector<std::pair<std::string, std::vector<Json>>> options;
  const auto add = [&](const char* name, std::vector<Json> idle_values) {
    options.emplace_back(name, std::move(idle_values));
  };
  add("frequency_penalty", {Json(0)});
  add("presence_penalty", {Json(0)});
  add("logit_bias", std::vector<Json>(1, Json::object()));
  add("logprobs", {Json(false)});
  if (!is_chat) {
    add("echo", {Json(false)});
    add("suffix", {Json("")});
    add("best_of", {Json(1)});
    return options;
  }
  add("top_logprobs", {Json(0)});
  add("store", {Json(false)});
  add("modalities", std::vector<Json>(1, Json::array({"text"})));
  for (const char* name : {"tools", "functions"}) add(name, std::vector<Json>(1, Json::array()));
  for (const char* name : {"tool_choice", "function_call"}) add(name, {Json("none"), Json("auto")});
  for (const char* name : {"audio", "prediction", "reasoning_effort", "verbosity", "web_search_options"})
    add(name, {});
  return options;
}

JsonObject checked_options(const Json& json, bool is_chat) {
  std::vector<std::string> known = kSharedOptions;
  known.insert(known.end(), kHarmlessOptions.begin(), kHarmlessOptions.end());
  known.emplace_back(is_chat ? "messages" : "prompt");
  if (is_chat) known.emplace_back("max_completion_tokens");
  for (const auto& [name, idle_values] : unsupported_options(is_chat)) {
    known.push_back(name);
    const auto value = json.find(name);
    if (value != json.end() && !value->is_null() && std::ranges::count(idle_values, *value) == 0)
      fail<InputError>(quote(name),
                       " is not supported, and the answer would not be what it asks for; leave it out");
  }
  return {json, known};
}

std::string read_content(const Json* content) {
  if (content != nullptr && content->is_string()) return content->get<std::string>();
  if (content == nullptr || !content->is_array())
    fail<InputError>(R"(it needs "content", as a string or a list of parts)");
  std::string text;
  for (const Json& json : *content) {
    if (!json.is_object() || !json.contains("type") || json["type"] != "text")
      fail<InputError>(R"(only parts of the type "text" are supported)");
    const std::optional<std::string> part = JsonObject(json, {"type", "text", "cache_control"}).text("text");
    if (!part) fail<InputError>(R"(a part needs "text")");
    text += *part;
  }
  return text;
}

ChatMessage read_message(const Json& json) {
  const std::vector<std::string> unsupported = {"name",          "tool_calls", "tool_call_id", "refusal",
                                                "function_call", "audio",      "annotations"};
  // OpenAI's client keeps the content a second time, as "parsed".
  std::vector<std::string> known = {"role", "content", "parsed"};
  known.insert(known.end(), unsupported.begin(), unsupported.end());
  const JsonObject message(json, known);
  // Clients send an answer back with these in it, but empty.
  for (const std::string& key : unsupported) {
    const Json* value = message.find(key);
    if (value != nullptr && !is_blank(*value))
      fail<InputError>(quote(key), " is not supported; leave it out");
  }
  const std::optional<std::string> role = message.text("role");
  if (!role) fail<InputError>(R"(it needs a "role")");
  return {*role, read_content(message.find("content"))};
}

std::vector<ChatMessage> read_messages(const Json* json) {
  if (json == nullptr || !json->is_array() || json->empty())
    fail<InputError>(R"("messages" must be a list of at least one message)");
  std::vector<ChatMessage> messages;
  try {
    for (const Json& message : *json) messages.push_back(read_message(message));
  } catch (const InputError&) {
    rethrow_at(join("messages[", messages.size(), "]"));
  }
  return messages;
}

Prompt read_prompt(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  if (!json.is_array())
    fail<InputError>("a prompt is a string or a list of token ids, and not ", json_excerpt(json));
  TokenIds ids;
  for (const Json& item : json) {
    const int64_t id = whole_number(item);
    if (!std::in_range<int32_t>(id)) fail<InputError>("there is no token ", id);
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

std::vector<Prompt> read_prompts(const Json* json) {
  if (json == nullptr) fail<InputError>(R"(the request needs a "prompt")");
  std::vector<Prompt> prompts;
  if (!json->is_array() || json->empty() || json->front().is_number()) {
    prompts.push_back(read_prompt(*json));
    return prompts;
  }
  for (const Json& item : *json) prompts.push_back(read_prompt(item));
  return prompts;
}

std::optional<std::string> read_schema(const Json* json) {
  if (json == nullptr) return std::nullopt;
  const JsonObject format(*json, {"type", "json_schema", "schema"});
  const std::string type = format.text("type").value_or("");
  // llama-server takes the schema here, and OpenAI a level further in.
  const Json* schema = format.find("schema");
  if (const Json* named = format.find("json_schema"))
    schema = JsonObject(*named, {"schema", "name", "description", "strict"}).find("schema");
  if (type == "text" && schema == nullptr) return std::nullopt;
  if (type == "json_object" && schema == nullptr) return R"({"type": "object"})";
  if ((type == "json_schema" || type == "json_object") && schema != nullptr) return to_text(*schema);
  fail<InputError>(
      R"("response_format" must have the type "text" or "json_object", or "json_schema" with a schema)");
}

std::optional<uint64_t> read_seed(const JsonObject& request) {
  const Json* seed = request.find("seed");
  if (seed == nullptr) return std::nullopt;
  return seed->is_number_unsigned() ? seed->get<uint64_t>() : static_cast<uint64_t>(*request.integer("seed"));
}

template <class T>
std::optional<T> one_of(std::optional<T> first, std::optional<T> second, std::string_view names) {
  if (first && second && first != second) fail<InputError>(names, " differ; give only one");
  return first ? first : second;
}

GenerateOptions read_generate_options(const JsonObject& request, bool is_chat) {
  constexpr int64_t kUsualCompletionTokens = 16;
  GenerateOptions options = {
      .max_tokens = one_of(request.integer("max_completion_tokens"), request.integer("max_tokens"),
                           "max_completion_tokens and max_tokens"),
      .temperature = request.number("temperature"),
      .top_k = request.integer("top_k"),
      .top_p = request.number("top_p"),
      .min_p = request.number("min_p"),
      .repeat_penalty = one_of(request.number("repeat_penalty"), request.number("repetition_penalty"),
                               "repeat_penalty and repetition_penalty"),
      .seed = read_seed(request),
      .stop = request.texts("stop"),
      .schema = read_schema(request.find("response_format")),
      .ignore_eos = request.flag("ignore_eos")};
  if (!is_chat && !options.max_tokens) options.max_tokens = kUsualCompletionTokens;
  // For OpenAI, that leaves only the likeliest token.
  if (options.top_p == 0) {
    options.top_p = 1;
    options.top_k = 1;
  }
  return options;
}

}  // namespace

CompletionRequest read_completion_request(const Json& json, bool is_chat) {
  const JsonObject request = checked_options(json, is_chat);
  CompletionRequest result = {.is_chat = is_chat, .streams = request.flag("stream")};
  if (const Json* options = request.find("stream_options"))
    result.streams_usage =
        JsonObject(*options, {"include_usage", "include_obfuscation"}).flag("include_usage");

  GenerationJob& job = result.job;
  if (is_chat) {
    job.prompts.emplace_back(read_messages(request.find("messages")));
  } else {
    job.prompts = read_prompts(request.find("prompt"));
  }
  job.repeats = request.integer("n").value_or(1);
  if (job.repeats < 1 || job.repeats > kMaxChoices / std::ssize(job.prompts))
    fail<InputError>("n times the number of prompts must be from 1 to ", kMaxChoices);
  job.options = read_generate_options(request, is_chat);
  return result;
}

}  // namespace hr::serve
