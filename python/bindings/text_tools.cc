#include "text_tools.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "values.h"

namespace hr::python {
namespace {

std::string render_with_jinja(const std::string& source, const std::string& variables) {
  std::string text;
  with_gil([&] {
    // In a server, nothing else may ever drop what earlier answers held.
    collect();
    text = to_bytes(from_package("_language.templates", "render")(to_str(source), to_str(variables)));
  });
  return text;
}

TextTools::TokenFilter filter_of(const Reference& matcher) {
  return [matcher](std::optional<int32_t> last, std::span<uint32_t> allowed) {
    with_gil([&] {
      const nb::handle state = matcher.get();
      if (last) state.attr("consume_token")(*last);
      const auto bits = nb::cast<nb::bytes>(state.attr("compute_bitmask")());
      if (nb::cast<bool>(state.attr("is_error")())) from_package("_language.schemas", "check")(state);
      std::memcpy(allowed.data(), bits.data(), std::min(bits.size(), allowed.size_bytes()));
    });
  };
}

TextTools::SchemaCompiler prepare_llguidance(const TextTools::Tokens& tokens) {
  Reference compiler;
  with_gil([&] {
    nb::list all_bytes;
    for (const std::string& bytes : tokens.bytes) all_bytes.append(nb::bytes(bytes.data(), bytes.size()));
    compiler =
        hold(from_package("_language.schemas", "SchemaCompiler")(all_bytes, tokens.stops, tokens.encode));
  });
  return [compiler](const std::string& schema) {
    Reference matcher;
    with_gil([&] {
      collect();
      matcher = hold(nb::handle(compiler.get())(to_str(schema)));
    });
    return filter_of(matcher);
  };
}

}  // namespace

TextTools python_text_tools() { return {render_with_jinja, prepare_llguidance}; }

}  // namespace hr::python
