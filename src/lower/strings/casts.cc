#include "lower/strings/casts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "base/element.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "lower/host/host_call.h"

namespace hr::lower {
namespace {

// Without the spaces around it and a plus sign, which `from_chars` would refuse.
std::string_view bare_number(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  return text.starts_with('+') ? text.substr(1) : text;
}

// Floats have eight digits, as in ONNX Runtime.
std::string element_as_text(const Tensor& x, int64_t index) {
  return with_wide_type(x.dtype(), [&]<class Wide>(Wide) -> std::string {
    const Wide value = loader<Wide>(x.dtype())(x.data(), index);
    if constexpr (std::is_integral_v<Wide>) {
      return std::to_string(value);
    } else {
      if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
      return std::isnan(value) ? "NaN" : fmt::format("{:.8g}", value);
    }
  });
}

}  // namespace

Tensor parse_numbers(const Tensor& ids, DType to, const StringTable& strings) {
  Tensor numbers = Tensor::empty(to, ids.shape());
  with_wide_type(to, [&]<class Wide>(Wide) {
    for (int64_t i = 0; i < ids.size(); ++i) {
      poll_after(64);
      const std::string_view text = strings[string_ids_in(ids)[i]];
      // An integer type takes "1.5" too, but a long integer must not go through a double.
      if (const std::optional<Wide> exact = parse_number<Wide>(bare_number(text))) {
        storer<Wide>(to)(numbers.mutable_data(), i, *exact);
      } else if (const std::optional<double> real = parse_number<double>(bare_number(text))) {
        storer<double>(to)(numbers.mutable_data(), i, *real);
      } else {
        fail<InputError>("element ", i, " is ", quote(text.substr(0, 64)), ", which is not a number");
      }
    }
  });
  return numbers;
}

Data cast_with_strings(HostCall& call) {
  const Tensor& x = call.tensor(0);
  const DType to = call.has(1) ? call.tensor(1).dtype() : call.dtype("to");
  if (!is_string(to)) return {parse_numbers(x, to, call.strings)};
  Tensor ids = Tensor::empty(DType::kStringId, x.shape());
  for (int64_t i = 0; i < x.size(); ++i)
    static_cast<int64_t*>(ids.mutable_data())[i] = call.strings.add(element_as_text(x, i));
  return {ids};
}

}  // namespace hr::lower
