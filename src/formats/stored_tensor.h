// A tensor as a language model's file holds it, before anything is read.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "ir/encodings.h"

namespace hr {

struct StoredTensor {
  /// Null, with no bytes, if Headrace does not read its type.
  const ir::EncodingTraits* form;
  std::string type_name;
  /// The outermost axis first.
  Shape shape;
  std::string_view bytes;
  std::shared_ptr<const FileBytes> file;
};

using StoredTensors = std::map<std::string, StoredTensor>;

}  // namespace hr
