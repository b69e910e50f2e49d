#pragma once

#include <string_view>

#include "base/fail.h"
#include "headrace/tensor.h"

namespace hr {

/// Throws an InputError, which calls it `role`, unless its two tensors are on the host and fit each other.
inline void check_map(const Map& map, std::string_view role) {
  const Shape& keys = map.keys.shape();
  const Shape& values = map.values.shape();
  if (keys.size() != 1 || values.empty() || values.size() > 2 || values.back() != keys[0])
    fail<InputError>(role, " has keys of shape ", keys, " and values of shape ", values,
                     ", which do not pair up");
  if (!map.keys.is_on_host() || !map.values.is_on_host()) fail<InputError>(role, " must be on the host");
}

}  // namespace hr
