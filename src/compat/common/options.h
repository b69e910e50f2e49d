// The options of the engine, a session or a graph.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cache/location.h"
#include "graph/types.h"
#include "headrace/model.h"

namespace hr::compat {

/// The names of the options that have an effect.
namespace option {
inline constexpr const char* kCacheFolder = "ge.graph_compiler_cache_dir";
inline constexpr const char* kCacheKey = "ge.graph_key";
inline constexpr const char* kDeployFile = "ge.experiment.data_flow_deploy_info_path";
inline constexpr const char* kDynamicDims = "ge.dynamicDims";
inline constexpr const char* kExternalWeight = "ge.externalWeight";
inline constexpr const char* kFrozenInputs = "ge.exec.frozenInputIndexes";
inline constexpr const char* kHostInputs = "ge.exec.hostInputIndexes";
inline constexpr const char* kInputShape = "ge.inputShape";
inline constexpr const char* kPrecision = "ge.exec.precision_mode";
inline constexpr const char* kPrecisionV2 = "ge.exec.precision_mode_v2";
inline constexpr const char* kProfilingMode = "ge.exec.profilingMode";
inline constexpr const char* kProfilingOptions = "ge.exec.profilingOptions";
inline constexpr const char* kRefreshableArena = "ge.featureBaseRefreshable";
}  // namespace option

/// An input whose address the program promises not to change.
struct FrozenInput {
  size_t index = 0;
  /// Null unless the option gave one.
  const void* address = nullptr;
  size_t length = 0;
};

/// The checked options of one level, with those that it inherits.
class OptionSet {
 public:
  /// Which call got them: GEInitialize, a session's constructor, AddGraph or LoadGraph.
  enum Level : uint8_t { kGlobal = 1, kSession = 2, kGraph = 4, kLoad = 8 };

  /// Throws InputError on a malformed value. Warns of a key that is unknown, or has no effect at `level`.
  OptionSet with(const OptionMap& given, Level level) const;
  /// What a FlowGraph's nodes inherit: all but the options about a graph's inputs.
  OptionSet for_nodes() const;
  /// Empty if it is not set.
  std::string get(const std::string& key) const;

  Precision precision() const;
  /// Throws if the folder is missing or the key is bad. `node` may be empty.
  cache::Location cache_location(const std::string& node) const;
  std::vector<FrozenInput> frozen_inputs() const;
  std::vector<size_t> host_inputs() const;

 private:
  std::map<std::string, std::string> values_;
};

/// Throws StatusError unless `id` is the CPU's.
void check_device(int64_t id);

}  // namespace hr::compat
