// The compile config of a FunctionPp: a JSON file that names its functions, their ports and their workspace.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "compat/graphs/hosted_functions.h"

namespace hr::compat {

/// What compile configs call this kind of processor.
#ifdef __aarch64__
inline constexpr std::string_view kResourceType = "Aarch";
#else
inline constexpr std::string_view kResourceType = "X86";
#endif

/// A CMake project that builds a library of functions.
struct FunctionWorkspace {
  std::filesystem::path folder;
  /// Where its CMakeLists.txt is.
  std::filesystem::path cmake_folder;
  /// Such as "libadd.so".
  std::string library;
  /// Empty for the default.
  std::string compiler;

  /// Such as "add". Empty if `library` is not of that form.
  std::string target_name() const;
};

struct FunctionConfig {
  size_t input_count = 0;
  size_t output_count = 0;
  std::vector<FunctionPorts> functions = {};
  FunctionWorkspace workspace = {};

  /// Throws ModelError unless the functions use only these ports, and exactly one reads each input.
  void check_ports() const;
};

/// Throws FileError or InputError, naming the file.
FunctionConfig read_function_config(const std::filesystem::path& path);

}  // namespace hr::compat
