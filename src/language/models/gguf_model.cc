// A language model from a GGUF file. What the file does not say follows from its architecture, as it does in
// llama.cpp.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "formats/gguf.h"
#include "language/models/model_files.h"

namespace hr::language {
namespace {

class GgufModelReader {
 public:
  explicit GgufModelReader(Gguf gguf)
      : metadata_(std::move(gguf.metadata)),
        model_{.architecture = Architecture{.family = find_family(metadata_["general.architecture"],
                                                                  &ModelFamily::gguf_name)},
               .tensors = std::move(gguf.tensors)},
        shape_(model_.architecture) {}

  ModelFiles read() && {
    read_sizes();
    read_attention();
    if (!shape_.family.is_gpt2) read_rope();
    model_.vocabulary = text::read_gguf_vocabulary(metadata_);
    read_special_tokens();
    read_sampling();
    return std::move(model_);
  }

 private:
  Settings setting(std::string_view name) const {
    return metadata_[join(shape_.family.gguf_name, ".", name)];
  }

  void read_sizes() {
    if (setting("expert_count").integer(0) > 0)
      setting("expert_count").refuse("Headrace has no mixtures of experts");
    shape_.layers = setting("block_count").count();
    shape_.width = setting("embedding_length").count();
    shape_.heads = setting("attention.head_count").count();
    shape_.key_heads = setting("attention.head_count_kv").count(shape_.heads);
    shape_.head_size = setting("attention.key_length").count(shape_.width / shape_.heads);
    shape_.context = setting("context_length").count();
    shape_.epsilon =
        setting(shape_.family.is_gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon")
            .positive();
    shape_.check_sizes();
  }

  void read_attention() {
    const std::string_view name = shape_.family.gguf_name;
    const bool is_gemma2 = name == "gemma2";
    // The largest Gemmas, which only their layers tell, have a scale of their own.
    const bool scales_by_width = shape_.family.is_gemma && shape_.layers == (is_gemma2 ? 46 : 62);
    shape_.score_scale = 1 / std::sqrt(scales_by_width ? shape_.width / shape_.heads : shape_.head_size);
    if (setting("attention.scale").number(0) != 0) shape_.score_scale = setting("attention.scale").positive();
    if (is_gemma2) shape_.score_cap = setting("attn_logit_softcapping").number(50);
    shape_.logit_cap = setting("final_logit_softcapping").number(is_gemma2 ? 30 : 0);
    shape_.rotates_neighbours = name == "llama";

    const int64_t window = setting("attention.sliding_window").integer(is_gemma2 ? 4096 : 0);
    const Settings pattern = setting("attention.sliding_window_pattern");
    shape_.set_windows(window, pattern.is_list() ? 0 : pattern.integer(shape_.family.window_period));
    for (int64_t layer = 0; pattern.is_list() && layer < shape_.layers; ++layer) {
      if (!pattern.at(layer).flag(true)) shape_.windows[layer] = 0;
    }
  }

  // Empty if there is no such tensor.
  std::vector<double> take_factors(const std::string& name) {
    const auto stored = model_.tensors.extract(name);
    if (!stored) return {};
    const std::vector<float> factors = values_of(stored.mapped(), name);
    return {factors.begin(), factors.end()};
  }

  void read_rope() {
    const double base = setting("rope.freq_base").positive(10000);
    const int64_t features = setting("rope.dimension_count").count(shape_.head_size);
    if (features > shape_.head_size)
      setting("rope.dimension_count").refuse("must be no more than a head's size");
    Rope& rope = shape_.rope;
    rope = Rope::with_base(base, features);
    if (shape_.family.gguf_name == "gemma3")
      shape_.window_rope = Rope::with_base(setting("rope.freq_base_swa").positive(10000), features);

    const Settings type = setting("rope.scaling.type");
    const double factor = setting("rope.scaling.factor").or_else(setting("rope.scale_linear")).positive(1);
    const int64_t trained_length = setting("rope.scaling.original_context_length").count(shape_.context);
    if (type.text("linear") == "linear") {
      rope.divide_by(std::vector(rope.frequencies.size(), factor));
    } else if (type.text() == "yarn") {
      rope.stretch_as_yarn(base, factor, static_cast<double>(trained_length),
                           setting("rope.scaling.yarn_beta_fast").positive(32),
                           setting("rope.scaling.yarn_beta_slow").positive(1));
    } else if (type.text() != "none" && type.text() != "longrope") {
      type.refuse("Headrace has linear, yarn and longrope");
    }
    rope.magnitude *= setting("rope.scaling.attn_factor").positive(1);

    if (const std::vector<double> factors = take_factors("rope_freqs.weight"); !factors.empty())
      rope.divide_by(factors);
    if (const std::vector<double> factors = take_factors("rope_factors_long.weight"); !factors.empty()) {
      Rope stretched = rope;
      stretched.divide_by(factors);
      rope.divide_by(take_factors("rope_factors_short.weight"));
      rope.long_frequencies = stretched.frequencies;
      rope.short_length = trained_length;
    }
  }

  void read_special_tokens() {
    // A file names one token that ends an answer, where its model may use several.
    constexpr std::string_view kEndings[] = {"<|im_end|>",    "<|eot_id|>",    "<|eom_id|>",     "<|end|>",
                                             "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"};
    const auto id_of = [&](std::string_view role) {
      return metadata_[join("tokenizer.ggml.", role, "_token_id")];
    };
    for (const std::string_view role : {"eos", "eot", "eom"}) {
      if (id_of(role)) model_.stops.push_back(static_cast<int32_t>(id_of(role).integer()));
    }
    if (!model_.vocabulary) return;
    const std::vector<text::Token>& tokens = model_.vocabulary->tokens;
    for (int32_t id = 0; id < std::ssize(tokens); ++id) {
      if (tokens[id].kind == text::Token::kControl && std::ranges::count(kEndings, tokens[id].text) > 0)
        model_.stops.push_back(id);
    }
    model_.chat.source = metadata_["tokenizer.chat_template"].text("");
    for (const std::string_view role : {"bos", "eos"}) {
      if (id_of(role))
        model_.chat.token_names[join(role, "_token")] =
            tokens[text::read_token_id(id_of(role), *model_.vocabulary)].text;
    }
  }

  void read_sampling() {
    const auto number = [&](std::string_view name) {
      const Settings value = metadata_[join("general.sampling.", name)];
      return value ? std::optional(value.number()) : std::nullopt;
    };
    model_.sampling = {.temperature = number("temp"),
                       .top_p = number("top_p"),
                       .min_p = number("min_p"),
                       .repeat_penalty = number("penalty_repeat")};
    if (const Settings top_k = metadata_["general.sampling.top_k"])
      model_.sampling.top_k = std::max<int64_t>(top_k.integer(), 0);
  }

  const Settings metadata_;
  ModelFiles model_;
  Architecture& shape_;
};

}  // namespace

ModelFiles read_gguf_model(const std::filesystem::path& path) {
  return GgufModelReader(read_gguf(path)).read();
}

}  // namespace hr::language
