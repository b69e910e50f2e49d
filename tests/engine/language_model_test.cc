// A language model that threads share. Its logits are checked in Python, against those of Transformers.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "formats/safetensors.h"
#include "headrace/headrace.h"
#include "support.h"

namespace hr {
namespace {

class SharedLanguageModel : public testing::Test {
 protected:
  static constexpr int64_t kVocabulary = 50;

  SharedLanguageModel() {
    std::filesystem::create_directories(folder_);
    std::ofstream(folder_ / "config.json") << R"({
      "model_type": "llama", "vocab_size": 50, "hidden_size": 32, "intermediate_size": 32,
      "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 256,
      "rms_norm_eps": 1e-5, "tie_word_embeddings": false})";
    Random random(1);
    Safetensors file;
    const auto add = [&](const std::string& name, const Shape& shape) {
      file.tensors[name + ".weight"] = random.normal(shape);
    };
    for (const char* table : {"model.embed_tokens", "lm_head"}) add(table, {kVocabulary, 32});
    for (const char* norm : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"})
      add(join("model.", norm), {32});
    for (const char* layer :
         {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"})
      add(join("model.layers.0.", layer, "_proj"), {32, 32});
    write_safetensors(folder_ / "model.safetensors", file);
  }
  ~SharedLanguageModel() override { std::filesystem::remove_all(folder_); }

  LanguageModel open() const { return LanguageModel(folder_, {.weights = "int8"}); }

  // They all start alike, past the end of a page.
  static TokenIds prompt_of(int caller) {
    TokenIds ids(70 + caller);
    for (size_t i = 0; i < ids.size(); ++i)
      ids[i] = static_cast<int32_t>((i < 68 ? i * i : caller) % kVocabulary);
    return ids;
  }
  static GenerateOptions options_of(int caller) {
    return {.max_tokens = 10 + caller, .temperature = 3, .seed = caller};
  }

 private:
  const std::filesystem::path folder_ = std::filesystem::path(testing::TempDir()) / join("decoder", getpid());
};

TEST_F(SharedLanguageModel, EachThreadGetsTheTokensThatItWouldAlone) {
  constexpr int kCallers = 6;
  const LanguageModel model = open();
  std::vector<TokenIds> answers(kCallers);
  {
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int i = 0; i < kCallers; ++i) {
      callers.emplace_back([&, i] {
        model.generate(prompt_of(i + 1));  // It is dropped, which cancels it.
        answers[i] = model.generate(prompt_of(i), options_of(i)).tokens();
        EXPECT_GT(model.stats().steps, 0);
      });
    }
  }
  for (int i = 0; i < kCallers; ++i) {
    EXPECT_EQ(std::ssize(answers[i]), 10 + i);
    EXPECT_EQ(answers[i], open().generate(prompt_of(i), options_of(i)).tokens());
  }
}

TEST_F(SharedLanguageModel, AnAnswerOutlivesItsModelAndAnotherThreadMayCancelIt) {
  const TokenIds whole = open().generate(prompt_of(0)).tokens();
  const Generation answer = open().generate(prompt_of(0));
  const std::jthread canceller([&] { answer.cancel(); });
  const TokenIds& start = answer.tokens();
  ASSERT_LE(start.size(), whole.size());
  EXPECT_TRUE(std::ranges::equal(start, std::span(whole).first(start.size())));
}

}  // namespace
}  // namespace hr
