// The JSON files of process points.
#pragma once

#include <filesystem>

#include "compat/served_graph.h"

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
};

/// All three throw FileError or InputError, naming the file.
FunctionConfig read_function_config(const std::filesystem::path& path);
/// Its build options on top of `inherited`.
Options options_of(const Point& point, const Options& inherited);
void describe_inputs(const Point& point, DeclaredInputs& inputs);

}  // namespace hr::compat
