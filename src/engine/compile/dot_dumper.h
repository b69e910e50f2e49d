#pragma once

#include <filesystem>
#include <string_view>

#include "engine/compile/model_context.h"

namespace hr {

/// Writes programs as Graphviz files named `<tag>-<block>.dot`, if the option `dump_level` asks for it.
class DotDumper {
 public:
  /// Throws InputError if the options do not go together.
  DotDumper(const ModelContext& context, const ModelOptions& options);

  bool is_on() const { return level_ > 0; }
  void dump(std::string_view tag, const ir::Program& program, int32_t block = 0) const;
  /// Nodes are coloured by where they run.
  void dump(std::string_view tag, const Plan& plan, int32_t block = 0) const;

 private:
  ir::DotStyle style_of(const ir::Node& node) const;
  ir::DotStyle style_in(const Plan& plan, ir::Value value) const;
  void write(std::string_view tag, int32_t block, std::string_view dot) const;
  bool shows_constants() const { return level_ > 1; }

  const ModelContext& context_;
  const int level_;
  const std::filesystem::path folder_;
};

}  // namespace hr
