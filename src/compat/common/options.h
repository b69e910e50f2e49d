#pragma once

#include <optional>

#include "cache/model_cache.h"
#include "compat/common/status.h"
#include "headrace/model.h"

namespace hr::compat {

struct FrozenInput {
  size_t index;
  /// Null unless the option gave one.
  const void* address;
  size_t length;
};

/// The checked options of one level, with those that it inherits.
class Options {
 public:
  enum Level : uint8_t { kGlobal = 1, kSession = 2, kGraph = 4, kLoad = 8 };

  /// Throws InputError on a malformed value. Warns of a key that is unknown, or has no effect at `level`.
  Options with(const OptionMap& given, Level level) const;
  /// Without those that are about the inputs of the graph that they were given for.
  Options for_nodes() const;
  /// Empty if it is not set.
  std::string operator[](const std::string& key) const;

  Precision precision() const;
  /// Throws if the folder is missing or the key is bad. `node` may be empty.
  cache::Location cache_location(const std::string& node) const;
  std::vector<FrozenInput> frozen_inputs() const;
  std::vector<size_t> host_inputs() const;

 private:
  std::map<std::string, std::string> values_;
};

/// Without the spaces around each part. Empty text has no parts.
std::vector<std::string> split(std::string_view text, char separator);
/// Throws InputError unless all of `text` is one, from `least` up.
int64_t whole_number(std::string_view text, int64_t least);
/// From "a:-1,8;b:", where `b` is a scalar.
std::vector<std::pair<std::string, Shape>> parse_shapes(std::string_view text);
/// Throws Refusal unless it is the CPU's.
void check_device(int64_t id);

}  // namespace hr::compat
