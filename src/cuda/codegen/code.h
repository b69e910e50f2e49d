// Pieces of CUDA C++, as text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "headrace/tensor.h"

namespace hr::cuda {

using Code = std::string;

/// `a, b, c`
Code comma_list(const std::vector<Code>& parts);
template <class... Parts>
Code comma_list(const Parts&... parts) {
  return comma_list(std::vector<Code>{join(parts)...});
}

/// `function(a, b, c)`
template <class... Arguments>
Code call_of(std::string_view function, const Arguments&... arguments) {
  return join(function, "(", comma_list(arguments...), ")");
}

/// `name<a, b, c>`
template <class... Arguments>
Code template_of(std::string_view name, const Arguments&... arguments) {
  return join(name, "<", comma_list(arguments...), ">");
}

/// `{a, b, c}`
template <class... Members>
Code braced(const Members&... members) {
  return join("{", comma_list(members...), "}");
}

/// A List of kernels/common.cuh.
Code list_of(std::string_view type, const std::vector<Code>& items);
/// A conversion as the reference evaluator makes it.
Code converted(std::string_view type, const Code& value);

std::string_view type_of(DType dtype);
/// The type in which elements of `dtype` are computed with.
std::string_view wide_type_of(DType dtype);
/// Some type of 1, 2, 4, 8 or 16 bytes, for kernels that only move data.
std::string_view word_of(size_t bytes);

}  // namespace hr::cuda
