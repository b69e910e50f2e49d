// A language model from a folder that Transformers, Optimum or onnxruntime-genai has written.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "formats/model_file.h"
#include "formats/unicode.h"
#include "language/models/model_files.h"

namespace hr::language {
namespace {

namespace fs = std::filesystem;

// A token is given by its text, or by an object that holds that.
std::string_view text_of_token(const Settings& token) {
  return (token.is_object() ? token["content"] : token).text("");
}

std::optional<int32_t> find_token(const text::Vocabulary& vocabulary, std::string_view text) {
  const auto found = std::ranges::find(vocabulary.tokens, text, &text::Token::text);
  if (text.empty() || found == vocabulary.tokens.end()) return std::nullopt;
  return static_cast<int32_t>(found - vocabulary.tokens.begin());
}

// These go on top of the tokenizer's own.
void add_configured_tokens(const Settings& added, text::Vocabulary& vocabulary) {
  if (!added) return;
  for (const auto& entry : added.object().items()) {
    const std::string& number = entry.key();
    int64_t id = -1;
    std::from_chars(number.data(), number.data() + number.size(), id);
    text::add_token(added[number], id, vocabulary);
  }
}

// Transformers takes these for special, whatever the tokenizer's file says.
void mark_named_tokens(const Settings& config, text::Vocabulary& vocabulary) {
  std::set<std::string_view> names = {text_of_token(config["bos_token"]), text_of_token(config["eos_token"])};
  for (const Settings& token : config["additional_special_tokens"].items())
    names.insert(text_of_token(token));
  for (text::Token& token : vocabulary.tokens) {
    if (token.kind == text::Token::kAdded && names.contains(token.text)) token.kind = text::Token::kControl;
  }
}

std::optional<text::Vocabulary> read_folder_vocabulary(const fs::path& folder, const Settings& config) {
  const Settings file = Settings::read(folder / "tokenizer.json");
  if (!file && !fs::exists(folder / "tokenizer.model")) {
    if (!fs::exists(folder / "vocab.json")) return std::nullopt;
    fail<ModelError>(
        "its tokenizer is a vocab.json; save it again with Transformers, which writes a tokenizer.json");
  }
  text::Vocabulary vocabulary = file
                                    ? text::read_tokenizer_json(file)
                                    : text::read_sentencepiece(FileBytes(folder / "tokenizer.model").bytes());
  add_configured_tokens(config["added_tokens_decoder"], vocabulary);
  mark_named_tokens(config, vocabulary);
  if (!file || config["add_bos_token"]) {
    const std::optional<int32_t> start =
        find_token(vocabulary, config["bos_token"] ? text_of_token(config["bos_token"]) : "<s>");
    vocabulary.start = start && config["add_bos_token"].flag(true) ? TokenIds{*start} : TokenIds{};
  }
  return vocabulary;
}

ChatTemplate read_chat_template(const fs::path& folder, const Settings& config) {
  ChatTemplate chat;
  const Settings special = Settings::read(folder / "special_tokens_map.json");
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    if (const Settings token = config[name].or_else(special[name]))
      chat.token_names[name] = text_of_token(token);
  }
  if (fs::exists(folder / "chat_template.jinja")) {
    try {
      chat.source = decode_text(FileBytes(folder / "chat_template.jinja").bytes());
    } catch (const InputError& error) {
      fail<ModelError>("chat_template.jinja is damaged: ", error.what());
    }
    return chat;
  }
  for (const Settings& given : config["chat_template"].items()) {
    if (given.is_text()) chat.source = given.text();
    if (!given.is_text() && given["name"].text() == "default") chat.source = given["template"].text();
  }
  return chat;
}

// Transformers and onnxruntime-genai use the same keys, and ignore most unless "do_sample" is set.
GenerateOptions read_sampling_settings(const Settings& settings) {
  constexpr int64_t kUsualTopK = 50;
  GenerateOptions sampling;
  if (settings["repetition_penalty"]) sampling.repeat_penalty = settings["repetition_penalty"].positive();
  if (!settings["do_sample"].flag(false)) return sampling;
  sampling.temperature = settings["temperature"].number(1);
  sampling.top_k = settings["top_k"].integer(kUsualTopK);
  sampling.top_p = settings["top_p"].number(1);
  sampling.min_p = settings["min_p"].number(0);
  return sampling;
}

// Its graph says the rest.
Architecture read_genai_architecture(const Settings& model) {
  const Settings decoder = model["decoder"];
  const Architecture shape = {.layers = decoder["num_hidden_layers"].count(),
                              .heads = decoder["num_attention_heads"].count(),
                              .key_heads = decoder["num_key_value_heads"].count(),
                              .head_size = decoder["head_size"].count(),
                              .context = model["context_length"].count()};
  shape.check_sizes();
  return shape;
}

fs::path find_exported_decoder(const fs::path& folder) {
  for (const char* name : {"model.onnx", "onnx/model.onnx"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  fail<ModelError>(
      "it has no model.safetensors, index of shards or model.onnx; PyTorch's .bin files are not read");
}

// Gives the settings that may name the tokens which end an answer.
Settings read_weights(const fs::path& folder, const Settings& genai, ModelFiles& model) {
  if (genai) {
    const Settings name = genai["model"]["decoder"]["filename"];
    if (fs::path(name.text()).has_parent_path()) name.refuse("must name a file beside it");
    model.architecture = read_genai_architecture(genai["model"]);
    model.exported = read_model(folder / name.text(), /*signature=*/"");
    return genai["model"];
  }
  const Settings outer = Settings::read(folder / "config.json");
  if (!outer) fail<ModelError>("it has no config.json; give a model's folder, or a GGUF file");
  const Settings config = outer["model_type"].text() == "gemma3" ? outer["text_config"] : outer;
  model.architecture = read_hugging_face_architecture(config);
  if (fs::exists(folder / "model.safetensors") || fs::exists(folder / "model.safetensors.index.json")) {
    const ModelFamily& family = model.architecture.family;
    const bool ties_embedding = config["tie_word_embeddings"].flag(family.is_gemma || family.is_gpt2);
    model.tensors = read_hugging_face_tensors(folder, model.architecture, ties_embedding);
  } else {
    model.exported = read_model(find_exported_decoder(folder), /*signature=*/"");
  }
  return outer;
}

}  // namespace

ModelFiles read_model_folder(const fs::path& folder) {
  ModelFiles model;
  const Settings genai = Settings::read(folder / "genai_config.json");
  const Settings config = read_weights(folder, genai, model);
  const Settings tokenizer = Settings::read(folder / "tokenizer_config.json");
  model.vocabulary = read_folder_vocabulary(folder, tokenizer);
  model.chat = read_chat_template(folder, tokenizer);

  const Settings generation = Settings::read(folder / "generation_config.json");
  model.sampling = read_sampling_settings(genai["search"].or_else(generation));
  for (const Settings& id : generation["eos_token_id"].or_else(config["eos_token_id"]).items())
    model.stops.push_back(static_cast<int32_t>(id.integer()));
  if (model.vocabulary) {
    if (const auto end = find_token(*model.vocabulary, text_of_token(tokenizer["eos_token"])))
      model.stops.push_back(*end);
  }
  return model;
}

}  // namespace hr::language
