// The safetensors of a folder, under the names that GGUF gives them.
#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/fail.h"
#include "formats/safetensors.h"
#include "language/models/model_files.h"

namespace hr::language {
namespace {

struct Renaming {
  std::string_view from, to;
};

constexpr Renaming kOuterNames[] = {
    {"embed_tokens", "token_embd"}, {"wte", "token_embd"},   {"wpe", "position_embd"},
    {"norm", "output_norm"},        {"ln_f", "output_norm"}, {"lm_head", "output"},
};

constexpr Renaming kLayerNames[] = {
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    // GPT-2
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
};

// Buffers that older files hold, and Gemma 3's part for images.
bool is_not_needed(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return name.ends_with(".inv_freq") || name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         has("vision_tower.") || has("multi_modal_projector.");
}

bool drop_prefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

// A name that has no other stays, and is refused once nothing has asked for it.
std::string gguf_name_of(const std::string& original, const ModelFamily& family) {
  std::string_view name = original;
  for (const std::string_view wrapper : {"model.", "language_model.", "model.", "transformer."})
    drop_prefix(name, wrapper);
  const size_t last_dot = name.rfind('.');
  if (last_dot == std::string_view::npos) return original;
  const std::string_view ending = name.substr(last_dot);
  name = name.substr(0, last_dot);

  std::string layer;
  std::span<const Renaming> table = kOuterNames;
  if (drop_prefix(name, "layers.") || drop_prefix(name, "h.")) {
    const std::string_view number = name.substr(0, name.find('.') + 1);
    layer = join("blk.", number);
    name.remove_prefix(number.size());
    table = kLayerNames;
  }
  if (family.is_gemma && name == "post_attention_layernorm")
    return join(layer, "post_attention_norm", ending);
  const auto found = std::ranges::find(table, name, &Renaming::from);
  return found != table.end() ? join(layer, found->to, ending) : original;
}

std::set<std::string> shards_in(const std::filesystem::path& folder) {
  const Settings index = Settings::read(folder / "model.safetensors.index.json");
  if (!index || std::filesystem::exists(folder / "model.safetensors")) return {"model.safetensors"};
  const Settings map = index["weight_map"];
  std::set<std::string> shards;
  for (const auto& entry : map.object().items()) {
    const Settings shard = map[entry.key()];
    if (shard.text().find_first_of({"/\0", 2}) != std::string_view::npos)
      shard.refuse("must name a file beside it");
    shards.emplace(shard.text());
  }
  return shards;
}

}  // namespace

StoredTensors read_hugging_face_tensors(const std::filesystem::path& folder, const Architecture& architecture,
                                        bool ties_embedding) {
  StoredTensors renamed;
  for (const std::string& shard : shards_in(folder)) {
    for (auto& [name, tensor] : map_safetensors(folder / shard)) {
      if (is_not_needed(name)) continue;
      if (!renamed.emplace(gguf_name_of(name, architecture.family), std::move(tensor)).second)
        fail<ModelError>("it has tensor ", quote(name), " twice");
    }
  }
  if (ties_embedding && renamed.contains("token_embd.weight")) renamed.erase("output.weight");
  if (!ties_embedding && !renamed.contains("output.weight"))
    fail<ModelError>(
        "it has no tensor \"lm_head.weight\", and config.json does not tie that to the embedding");
  return renamed;
}

}  // namespace hr::language
