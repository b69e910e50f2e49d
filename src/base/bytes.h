#pragma once

#include <string_view>

#include "headrace/tensor.h"

namespace hr {

inline std::string_view bytes_in(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

}  // namespace hr
