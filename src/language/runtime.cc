#include "language/runtime.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "base/shape.h"
#include "engine/engine.h"
#include "ir/attributes/cached_attention.h"
#include "language/graphs/decoder_graph.h"
#include "language/schema_tokens.h"

namespace hr::language {
namespace {

std::optional<ir::Encoding> encoding_named(const std::string& weights) {
  if (weights.empty()) return std::nullopt;
  if (weights == "int8") return ir::Encoding::kQ8Zero;
  if (weights != "int4")
    fail<InputError>("weights is ", quote(weights), R"(; use "int8" or "int4", or leave it out)");
  return ir::Encoding::kQ4Zero;
}

struct CacheSize {
  Shape shape;
  int64_t context, context_pages;
};

// The cache holds many contexts if they fit in half of the free memory, and always one.
CacheSize size_cache(const Architecture& architecture, DType dtype, std::optional<int64_t> wanted_context) {
  constexpr int64_t kMaxContexts = 16;
  if (wanted_context && (*wanted_context < 2 || *wanted_context > architecture.context))
    fail<InputError>("context is ", *wanted_context, ", but must be from 2 to the model's own ",
                     architecture.context);
  Shape shape = {1, architecture.layers, architecture.key_heads, 2, ir::kPageTokens * architecture.head_size};
  const size_t page_bytes = checked_size(shape) * size_of(dtype);
  const auto pages_that_fit = static_cast<int64_t>(std::min(free_memory(), largest_piece) / 2 / page_bytes);
  const int64_t context = wanted_context.value_or(
      std::min(architecture.context, std::max<int64_t>(pages_that_fit, 1) * ir::kPageTokens));
  const int64_t context_pages = ceil_div(context, ir::kPageTokens);
  if (context_pages > 2 * pages_that_fit) {
    fail<Error>("a context of ", context, " needs ", context_pages * page_bytes >> 20,
                " MiB, which is more than is free; use a smaller one");
  }
  shape[0] = std::clamp(pages_that_fit, context_pages, kMaxContexts * context_pages);
  return {shape, context, context_pages};
}

void check_stops(const std::vector<std::string>& stops) {
  constexpr size_t kMaxStops = 256;
  constexpr size_t kMaxStopBytes = 1024;
  if (stops.size() > kMaxStops)
    fail<InputError>("there are ", stops.size(), " stop strings, but the most is ", kMaxStops);
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kMaxStopBytes || !is_utf8(stop))
      fail<InputError>("a stop string must be UTF-8 of 1 to ", kMaxStopBytes, " bytes");
  }
}

}  // namespace

Runtime::Runtime(ModelFiles files, const LanguageModelOptions& options, const std::filesystem::path& source)
    : prompts_{.chat = std::move(files.chat), .render_template = options.tools.render_template},
      stops_(std::move(files.stops)),
      sampling_(std::move(files.sampling)),
      prepare_schemas_(options.tools.prepare_schemas) {
  if (files.vocabulary) prompts_.tokenizer = std::make_unique<text::Tokenizer>(std::move(*files.vocabulary));
  const Architecture& architecture = files.architecture;
  const std::optional<ir::Encoding> weights = encoding_named(options.weights);
  Decoder decoder = files.exported ? adapt_exported_decoder(architecture, std::move(*files.exported), weights)
                                   : build_transformer(architecture, std::move(files.tensors), weights);
  const DType cache_type = decoder.graph.inputs[DecoderInput::kCache].dtype;
  const CacheSize size = size_cache(architecture, cache_type, options.context);
  const int64_t short_length = decoder.short_length;

  const ModelOptions model_options = {.threads = options.threads, .cache_dir = options.cache_dir};
  const Model model = std::make_shared<Engine>(std::move(decoder.graph), model_options, source)->model();
  scheduler_ = std::make_unique<Scheduler>([=] {
    KvCache cache(cache_type, size.shape, /*kept_pages=*/size.context_pages);
    return std::make_unique<Batch>(model, std::move(cache), size.context_pages, short_length);
  });
  prompts_.context = size.context;
  prompts_.vocabulary_size = scheduler_->vocabulary_size();
}

TextTools::TokenFilter Runtime::filter_for(const GenerateOptions& options) {
  if (!options.schema) return {};
  if (options.ignore_eos || !options.stop.empty())
    fail<InputError>("an answer ends where its schema does, so leave out ignore_eos and stop");
  if (!prepare_schemas_)
    fail<InputError>("a schema needs llguidance; use the Python package, or set TextTools::prepare_schemas");
  std::unique_lock lock(mutex_);
  std::shared_ptr<const TextTools::SchemaCompiler> compile = compile_schema_;
  lock.unlock();
  if (!compile) {
    // The tool may wait for a lock of its own, so two threads may both prepare it.
    const TextTools::Tokens tokens =
        tokens_for_schemas(prompts_.needed_tokenizer(), prompts_.vocabulary_size, stops_);
    compile = std::make_shared<const TextTools::SchemaCompiler>(prepare_schemas_(tokens));
    const std::lock_guard guard(mutex_);
    if (!compile_schema_) compile_schema_ = compile;
  }
  return (*compile)(*options.schema);
}

std::shared_ptr<Request> Runtime::generate(const Prompt& prompt, const GenerateOptions& options) {
  if (options.max_tokens.value_or(0) < 0)
    fail<InputError>("max_tokens is ", *options.max_tokens, ", but must be 0 or more");
  check_stops(options.stop);
  if (!options.stop.empty()) prompts_.needed_tokenizer();
  Sampler sampler(options, sampling_);
  TokenIds ids = prompts_.ids_of(prompt);
  const int64_t size = std::ssize(ids);
  const int64_t room = std::min(prompts_.context - size, options.max_tokens.value_or(prompts_.context));
  // An answer in a chat is a text of its own, where any other goes on from its prompt.
  const bool is_chat = std::holds_alternative<std::vector<ChatMessage>>(prompt);
  Answerer answerer = {
      .sampler = std::move(sampler),
      .stream = {options.stop, /*drops_first_space=*/is_chat && prompts_.tokenizer->adds_space()},
      .tokenizer = prompts_.tokenizer.get(),
      .stops = options.ignore_eos ? TokenIds() : stops_,
      .tokens_left = room,
      .filter = filter_for(options)};
  const std::shared_ptr<Request> request(new Request{size, std::move(ids), std::move(answerer)});
  if (room > 0) {
    scheduler_->submit(request);
  } else {
    request->finish = FinishReason::kLength;
    request->is_over = true;
  }
  return request;
}

std::shared_ptr<Request> Runtime::score(std::span<const int32_t> ids) {
  const int64_t size = std::ssize(ids);
  if (size > prompts_.context)
    fail<InputError>("there are ", size, " tokens, but the context is ", prompts_.context);
  prompts_.check_ids(ids);
  const std::shared_ptr<Request> request(new Request{size, TokenIds(ids.begin(), ids.end())});
  request->logits = Tensor::empty(DType::kFloat32, {size, prompts_.vocabulary_size});
  request->is_over = ids.empty();
  if (!ids.empty()) scheduler_->submit(request);
  return request;
}

}  // namespace hr::language
