// The JSON files of process points.
#pragma once

#include <filesystem>

#include "compat/graphs/served_graph.h"

namespace hr::compat {

/// What compile configs call this kind of processor.
inline constexpr std::string_view kOwnResource =
#ifdef __aarch64__
    "Aarch";
#else
    "X86";
#endif

struct FunctionWorkspace {
  std::filesystem::path folder, cmake_folder;
  /// Such as "libadd.so".
  std::string library;
  /// Empty for the default.
  std::string compiler;
};

struct FunctionConfig {
  size_t inputs, outputs;
  std::vector<FunctionPorts> functions;
  FunctionWorkspace workspace;

  /// Throws ModelError unless the functions use only these ports, and exactly one reads each input.
  void check_ports() const;
};

/// Of a GraphPp or a FlowGraphPp.
struct GraphConfig {
  struct Input {
    std::optional<DType> dtype;
    /// If so, an absent `shape` is an unknown rank.
    bool has_shape = false;
    std::optional<std::vector<Dim>> shape;
  };

  /// Its build options, on top of the inherited ones.
  Options options;
  /// None, or one for each input of the graph.
  std::vector<Input> inputs;

  void apply_to(DeclaredInputs& declared) const;
};

/// Both throw FileError or InputError, naming the file.
FunctionConfig read_function_config(const std::filesystem::path& path);
GraphConfig read_graph_config(const Point& point, const Options& inherited);

}  // namespace hr::compat
