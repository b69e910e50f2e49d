// An architecture from the config.json that Transformers writes. The defaults are those of its classes.
#include <cmath>

#include "base/fail.h"
#include "language/models/model_files.h"

namespace hr::language {
namespace {

class ConfigReader {
 public:
  explicit ConfigReader(const Settings& config)
      : config_(config),
        shape_{.family = find_family(config["model_type"], &ModelFamily::hugging_face_name)} {}

  Architecture read() && {
    if (config_["quantization_config"])
      config_["quantization_config"].refuse(
          "Headrace reads safetensors of floats; use those, or a GGUF file");
    if (shape_.family.is_gpt2) {
      read_gpt2();
      return std::move(shape_);
    }
    read_sizes();
    read_attention();
    read_windows();
    read_ropes();
    return std::move(shape_);
  }

 private:
  bool is(std::string_view name) const { return shape_.family.hugging_face_name == name; }
  // A value that is null switches a feature off, where one that is left out gives the default.
  bool is_left_out(const std::string& key) const { return !config_.object().contains(key); }

  static void expect_activation(const Settings& given, bool is_gelu) {
    const std::string_view name = given.text("");
    const bool fits =
        is_gelu ? name == "gelu_new" || name == "gelu_pytorch_tanh" : name == "silu" || name == "swish";
    if (given && !fits)
      given.refuse(join("Headrace has this architecture only with ", is_gelu ? "GELU's tanh form" : "SiLU"));
  }

  void read_gpt2() {
    for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"}) {
      if (config_[key].flag(false)) config_[key].refuse("Headrace supports only false");
    }
    expect_activation(config_["activation_function"], /*is_gelu=*/true);
    shape_.layers = config_["n_layer"].count(12);
    shape_.width = config_["n_embd"].count(768);
    shape_.heads = config_["n_head"].count(12);
    shape_.key_heads = shape_.heads;
    if (shape_.width % shape_.heads != 0) config_["n_head"].refuse("must divide the width");
    shape_.head_size = shape_.width / shape_.heads;
    shape_.context = config_["n_positions"].count(1024);
    shape_.epsilon = config_["layer_norm_epsilon"].positive(1e-5);
    shape_.check_sizes();
    shape_.score_scale = config_["scale_attn_weights"].flag(true) ? 1 / std::sqrt(shape_.head_size) : 1;
    shape_.set_windows(0, 0);
    shape_.has_transposed_layers = true;
  }

  void read_sizes() {
    const bool is_gemma = shape_.family.is_gemma;
    expect_activation(config_[is_gemma ? "hidden_activation" : "hidden_act"], /*is_gelu=*/is_gemma);
    shape_.layers = config_["num_hidden_layers"].count();
    shape_.width = config_["hidden_size"].count();
    shape_.heads = config_["num_attention_heads"].count(is_gemma ? std::optional(8) : std::nullopt);
    shape_.key_heads = config_["num_key_value_heads"].count(is_gemma ? 4 : shape_.heads);
    const int64_t usual_head_size = is("qwen3") ? 128 : shape_.width / shape_.heads;
    shape_.head_size = config_["head_dim"].count(is_gemma ? 256 : usual_head_size);
    shape_.context = config_["max_position_embeddings"].count(is("gemma3_text") ? 131072 : 2048);
    shape_.epsilon = config_["rms_norm_eps"].positive(is("phi3") ? 1e-5 : 1e-6);
    shape_.norm_offset = is_gemma ? 1 : 0;
    shape_.check_sizes();
  }

  void read_attention() {
    shape_.score_scale = 1 / std::sqrt(shape_.head_size);
    if (!shape_.family.is_gemma) return;
    if (config_["use_bidirectional_attention"].flag(false))
      config_["use_bidirectional_attention"].refuse("such a model generates no text");
    shape_.score_scale = 1 / std::sqrt(config_["query_pre_attn_scalar"].positive(256));
    const auto cap = [&](const std::string& key, double of_gemma2) {
      return config_[key].positive(is("gemma2") && is_left_out(key) ? of_gemma2 : 0);
    };
    if (is("gemma2")) shape_.score_cap = cap("attn_logit_softcapping", 50);
    shape_.logit_cap = cap("final_logit_softcapping", 30);
  }

  void read_windows() {
    const bool is_qwen = is("qwen2") || is("qwen3");
    const bool has_window = !is("llama") && (!is_qwen || config_["use_sliding_window"].flag(false));
    const int64_t usual = !is("phi3") && is_left_out("sliding_window") ? 4096 : 0;
    const int64_t window = has_window ? config_["sliding_window"].integer(usual) : 0;
    const Settings types = config_["layer_types"];
    const bool has_types = types && (is_qwen || shape_.family.is_gemma);
    shape_.set_windows(
        window, has_types ? 0 : config_["sliding_window_pattern"].integer(shape_.family.window_period));
    for (int64_t layer = 0; layer < shape_.layers; ++layer) {
      const bool is_full = has_types ? types.at(layer).text() != "sliding_attention"
                                     : is_qwen && layer < config_["max_window_layers"].integer(28);
      if (is_full) shape_.windows[layer] = 0;
    }
  }

  // Transformers 5 keeps all in "rope_parameters", which earlier ones spread over the config.
  void read_ropes() {
    const Settings parameters = config_["rope_parameters"].or_else(config_["rope_scaling"]);
    if (!is("gemma3_text")) {
      shape_.rope = read_rope(parameters, config_["rope_theta"].positive(10000));
      return;
    }
    shape_.rope =
        read_rope(parameters["full_attention"].or_else(parameters), config_["rope_theta"].positive(1e6));
    shape_.window_rope =
        read_rope(parameters["sliding_attention"], config_["rope_local_base_freq"].positive(10000));
  }

  Rope read_rope(const Settings& parameters, double usual_base) {
    const Settings share = parameters["partial_rotary_factor"].or_else(config_["partial_rotary_factor"]);
    if (share.positive(1) > 1) share.refuse("must be 1 at most");
    const double base = parameters["rope_theta"].positive(usual_base);
    Rope rope = Rope::with_base(
        base, static_cast<int64_t>(static_cast<double>(shape_.head_size) * share.positive(1)));
    const std::string length_key = "original_max_position_embeddings";
    const int64_t trained_length = config_[length_key].or_else(parameters[length_key]).count(shape_.context);
    const double usual_factor = static_cast<double>(shape_.context) / static_cast<double>(trained_length);

    const Settings type = parameters["rope_type"].or_else(parameters["type"]);
    const std::string_view name = type.text("default");
    if (name == "linear") {
      rope.divide_by(std::vector(rope.frequencies.size(), parameters["factor"].positive()));
    } else if (name == "llama3") {
      rope.stretch_as_llama3(parameters["factor"].positive(), parameters["low_freq_factor"].positive(),
                             parameters["high_freq_factor"].positive(), static_cast<double>(trained_length));
    } else if (name == "longrope" || name == "su") {
      stretch_as_longrope(rope, parameters, parameters["factor"].positive(usual_factor), trained_length);
    } else if (name == "yarn") {
      if (parameters["mscale"] || !parameters["truncate"].flag(true))
        type.refuse("Headrace has only its usual form");
      rope.stretch_as_yarn(base, parameters["factor"].positive(usual_factor),
                           static_cast<double>(trained_length), parameters["beta_fast"].positive(32),
                           parameters["beta_slow"].positive(1));
      rope.magnitude = parameters["attention_factor"].positive(rope.magnitude);
      // Qwen's recipe gives the factor, and leaves the context as it was.
      constexpr double kMaxContext = 1 << 24;
      const double stretched =
          parameters["factor"].positive(usual_factor) * static_cast<double>(trained_length);
      shape_.context = std::max(shape_.context, static_cast<int64_t>(std::min(stretched, kMaxContext)));
    } else if (name != "default" && name != "dynamic") {
      // The dynamic kind changes only past the model's context.
      type.refuse("Headrace has default, linear, dynamic, llama3, yarn and longrope");
    }
    return rope;
  }

  static void stretch_as_longrope(Rope& rope, const Settings& parameters, double factor,
                                  int64_t trained_length) {
    const auto factors_in = [&](const std::string& key) {
      std::vector<double> factors;
      for (const Settings& item : parameters[key].items()) factors.push_back(item.positive());
      return factors;
    };
    Rope stretched = rope;
    stretched.divide_by(factors_in("long_factor"));
    rope.divide_by(factors_in("short_factor"));
    rope.long_frequencies = stretched.frequencies;
    rope.short_length = trained_length;
    const double usual = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(trained_length)) : 1;
    rope.magnitude = parameters["attention_factor"].positive(usual);
  }

  const Settings& config_;
  Architecture shape_;
};

}  // namespace

Architecture read_hugging_face_architecture(const Settings& config) { return ConfigReader(config).read(); }

}  // namespace hr::language
