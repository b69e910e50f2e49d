// The ports and attributes of each operator type, from graph/ops.inc.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compat/common/attributes.h"

namespace hr::compat {

struct OperatorSchema {
  struct Input {
    /// A dynamic input stands for any number, which are called x0, x1 and so on.
    enum Kind : uint8_t { kRequired, kOptional, kDynamic };
    std::string name;
    Kind kind;
  };
  struct Attribute {
    /// If it is required, this only shows its type.
    Attr default_value;
    bool is_required;
  };

  std::vector<Input> inputs;
  std::string output;
  std::map<std::string, Attribute> attributes;
};

/// Null if there is no such operator.
const OperatorSchema* schema_of(const std::string& type);

}  // namespace hr::compat
