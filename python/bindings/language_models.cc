// Language models and their answers. The package has checked every argument's type.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "headrace/language_model.h"
#include "module.h"
#include "text_tools.h"
#include "values.h"

namespace hr::python {
namespace {

LanguageModel open_language_model(const std::filesystem::path& source, int threads,
                                  std::filesystem::path cache_dir, std::optional<int64_t> context,
                                  std::string weights) {
  const LanguageModelOptions options = {threads, std::move(cache_dir), context, std::move(weights),
                                        python_text_tools()};
  return released([&] { return LanguageModel(source, options); });
}

// A text, a list of ids, or a tuple of roles and contents.
Prompt to_prompt(nb::handle prompt) {
  if (nb::isinstance<nb::str>(prompt)) return nb::cast<std::string>(prompt);
  if (nb::isinstance<nb::list>(prompt)) return nb::cast<TokenIds>(prompt);
  std::vector<ChatMessage> messages;
  for (auto& [role, content] : nb::cast<std::vector<std::pair<std::string, std::string>>>(prompt))
    messages.push_back({std::move(role), std::move(content)});
  return messages;
}

GenerateOptions to_generate_options(const nb::dict& given) {
  const auto read = [&]<class T>(const char* name, T& field) { field = nb::cast<T>(given[name]); };
  GenerateOptions options;
  read("max_tokens", options.max_tokens);
  read("temperature", options.temperature);
  read("top_k", options.top_k);
  read("top_p", options.top_p);
  read("min_p", options.min_p);
  read("repeat_penalty", options.repeat_penalty);
  read("seed", options.seed);
  read("stop", options.stop);
  read("schema", options.schema);
  read("ignore_eos", options.ignore_eos);
  return options;
}

Generation start_generation(const LanguageModel& model, nb::handle given, const nb::dict& options) {
  return released([&model, prompt = to_prompt(given), settings = to_generate_options(options)] {
    return model.generate(prompt, settings);
  });
}

nb::dict language_stats(const LanguageModel& model) {
  const LanguageModelStats stats = model.stats();
  nb::dict all;
  all["compiles"] = stats.compiles;
  all["cache_hits"] = stats.cache_hits;
  all["arena_bytes"] = stats.arena_bytes;
  all["weight_bytes"] = stats.weight_bytes;
  all["steps"] = stats.steps;
  all["reused_tokens"] = stats.reused_tokens;
  all["guessed_tokens"] = stats.guessed_tokens;
  all["cache_bytes"] = stats.cache_bytes;
  all["max_cache_bytes"] = stats.max_cache_bytes;
  return all;
}

void bind_generation(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("next", [](const Generation& answer) { return released([&] { return answer.next(); }); })
      .def("text", [](const Generation& answer) { return released([&] { return answer.text(); }); })
      .def("tokens", [](const Generation& answer) { return released([&] { return answer.tokens(); }); })
      .def("is_cut_short",
           [](const Generation& answer) {
             return released([&] { return answer.finish_reason() == FinishReason::kLength; });
           })
      .def("prompt_tokens", &Generation::prompt_tokens)
      .def("cancel", &Generation::cancel);
}

}  // namespace

void bind_language_models(nb::module_& module) {
  bind_generation(module);
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def_static("open", open_language_model, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("context", &LanguageModel::context)
      .def("vocabulary_size", &LanguageModel::vocabulary_size)
      .def("encode", [](const LanguageModel& model, const std::string& text,
                        bool special) { return released([&] { return model.encode(text, special); }); })
      .def("decode", [](const LanguageModel& model, const TokenIds& ids) { return model.decode(ids); })
      .def("generate", start_generation)
      .def("logits",
           [](const LanguageModel& model, const TokenIds& ids) {
             return to_array(released([&] { return model.logits(ids); }), /*writable=*/true);
           })
      .def("stats", language_stats);
}

}  // namespace hr::python
