// All that tells one decoder from another, apart from its weights. Each reader fills it in, and
// graphs/transformer.cc turns it into a graph.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "formats/settings.h"

namespace hr::language {

/// What the models of one family have in common. By default: RMS norms, rotary positions and SwiGLU.
struct ModelFamily {
  std::string_view gguf_name, hugging_face_name;
  /// Learned positions, layer norms, and a feed-forward layer without a gate.
  bool is_gpt2 = false;
  /// The embedding is scaled, norms also follow attention and the feed-forward layer, and the gate is a GELU.
  bool is_gemma = false;
  /// Each head of queries and keys is normalised.
  bool has_head_norms = false;
  /// With a window, the last of every so many layers sees all keys. At 0, none does.
  int64_t window_period = 0;
};

inline constexpr ModelFamily kModelFamilies[] = {
    {"llama", "llama"},
    {"llama", "mistral"},
    {"qwen2", "qwen2"},
    {.gguf_name = "qwen3", .hugging_face_name = "qwen3", .has_head_norms = true},
    {.gguf_name = "gemma2", .hugging_face_name = "gemma2", .is_gemma = true, .window_period = 2},
    {.gguf_name = "gemma3",
     .hugging_face_name = "gemma3_text",
     .is_gemma = true,
     .has_head_norms = true,
     .window_period = 6},
    {"phi3", "phi3"},
    {.gguf_name = "gpt2", .hugging_face_name = "gpt2", .is_gpt2 = true},
};

/// Throws a ModelError that lists the families, if `name` is none of them.
const ModelFamily& find_family(const Settings& name, std::string_view ModelFamily::*naming);

/// A rotary embedding: the pair i of position p turns by p * frequencies[i].
struct Rope {
  /// Of a plain one, over this many of a head's features.
  static Rope with_base(double base, int64_t features);

  void divide_by(const std::vector<double>& factors);
  void stretch_as_llama3(double factor, double low, double high, double trained_length);
  void stretch_as_yarn(double base, double factor, double trained_length, double fast = 32, double slow = 1);

  std::vector<double> frequencies;
  /// What the rotated features are multiplied by.
  double magnitude = 1;
  /// If there are any, a sequence of more than `short_length` tokens has these at all its positions.
  std::vector<double> long_frequencies;
  int64_t short_length = 0;
};

struct Architecture {
  /// Gives the last of every `period` layers all keys, and the others `window`.
  void set_windows(int64_t window, int64_t period);
  /// Throws ModelError unless the sizes are within reason, and fit each other.
  void check_sizes() const;

  ModelFamily family;
  int64_t layers, width, heads, key_heads, head_size;
  /// The longest sequence that it was made for.
  int64_t context;
  double epsilon;
  /// What a norm's stored weights lack.
  double norm_offset = 0;
  double score_scale;
  /// If not 0, x becomes cap * tanh(x / cap).
  double score_cap = 0;
  double logit_cap = 0;
  /// For each layer, the keys that a query sees, or 0 for all.
  std::vector<int64_t> windows;
  /// The second is for the layers with a window, if it has frequencies.
  Rope rope, window_rope;
  bool rotates_neighbours = false;
  /// The matrices of its layers are stored as [inputs, outputs].
  bool has_transposed_layers = false;
};

}  // namespace hr::language
