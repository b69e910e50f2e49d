// The JSON of requests and answers. A tensor's data is too large for a tree of values, and goes straight to
// its array.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "serve/models/arrays.h"

namespace hr::serve {

/// Everything here throws InputError on bad JSON, and a Refusal past a limit.
class JsonBody {
 public:
  /// The first `length` bytes must be an object. With `has_tensors`, each list at "inputs"[i]."data" is only
  /// given a number there, for `read_array`.
  JsonBody(std::string body, size_t length, bool has_tensors);
  explicit JsonBody(std::string body) : JsonBody(std::move(body), std::string::npos, /*has_tensors=*/false) {}
  JsonBody(const JsonBody&) = delete;
  JsonBody& operator=(const JsonBody&) = delete;

  const Json& json() const { return json_; }
  /// What follows the JSON.
  std::string_view rest() const { return rest_; }
  Array read_array(const Json& data, std::string_view datatype, const Shape& shape, Exchange& exchange) const;

 private:
  std::string body_;
  std::string_view rest_;
  std::vector<std::string_view> lists_;
  Json json_;
};

/// Null, 0, or a string, list or object with nothing in it.
bool is_blank(const Json& value);

/// About what `append_json` writes for it.
size_t json_size(const Array& array);
std::string json_string(std::string_view text);
/// As one flat list. Numbers that JSON lacks become "NaN", "Infinity" and "-Infinity". Throws InputError if a
/// text is not UTF-8.
void append_json(std::string& text, const Array& array);

}  // namespace hr::serve
