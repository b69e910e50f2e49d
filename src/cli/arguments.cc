#include "cli/arguments.h"

#include <map>

namespace hr::cli {

ModelOptions Arguments::model_options() const {
  std::map<std::string, std::string> placement;
  for (const std::string& place : places) {
    const size_t equals = place.rfind('=');
    placement[place.substr(0, equals)] = place.substr(equals + 1);
  }
  return {.threads = threads,
          .cache_dir = cache_dir,
          .key = key,
          .precision = precision == "bf16" ? Precision::kBFloat16 : Precision::kFloat32,
          .device = device,
          .placement = placement,
          .signature = signature,
          .dump_level = dump_level,
          .dump_dir = dump_dir,
          .executor = executor,
          .scheduler = scheduler,
          .profiling_mode = profiling_mode};
}

}  // namespace hr::cli
