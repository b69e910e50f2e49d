#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/fail.h"
#include "base/fork.h"
#include "engine/compiler.h"
#include "engine/run/async_launcher.h"
#include "engine/run/run_request.h"
#include "engine/run/runner.h"
#include "engine/run/workspace.h"
#include "engine/variables.h"

namespace hr {

/// What stands behind a Model. It owns the model's parts, and takes it from compiling to unloading.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  /// `path` names the model in messages, and `node` in its pipeline. Either may be empty.
  Engine(GraphDef graph, const ModelOptions& options, const std::filesystem::path& path = {},
         const std::string& node = "");
  /// Here `location` takes the place of the options' folder and key.
  Engine(GraphDef graph, const ModelOptions& options, const std::filesystem::path& path,
         cache::Location location);

  static Engine& of(const Model& model) { return *model.engine_; }
  Model model() { return Model(shared_from_this()); }
  /// The model as a pipeline's node, with its entries under that pipeline's key. One that has a cache
  /// folder of its own, or inputs or an arena bound, stays as it is.
  Model as_node(const cache::Location& pipeline, const std::string& node);

  const GraphDef& graph() const { return compiler_.context().graph(); }
  const ModelOptions& options() const { return options_; }
  /// Empty unless it comes from a file.
  const std::filesystem::path& absolute_path() const { return absolute_path_; }
  Compiler& compiler() { return compiler_; }
  /// Null if it runs on the CPU alone.
  DeviceMemory* device() const { return compiler_.context().backend().device(); }
  const NamedVariables& variables() const { return variables_.named(); }
  std::shared_ptr<LoadedState> loaded();
  /// Whether `load` has bound inputs or an arena.
  bool is_bound();
  ModelStats stats();

  /// Gives the first stage, which is the whole model unless a shape depends on data.
  StagePointer compile(const NamedShapes& shapes);
  ModelSummary summarise(const CompiledStage& stage);
  /// If the cache is on: compiles a model of fixed shapes, or else sees whether the cache knows it.
  void consult_cache();

  void load(const LoadOptions& options);
  void unload();

  /// Every run goes through one of these two.
  std::vector<Datum> run(const RunRequest& request);
  Future launch(RunInputs inputs, RunOptions options);
  /// `run` for a caller that takes only tensors. Throws ModelError if an output is something else.
  std::vector<Tensor> run_tensors(const RunRequest& request);

 private:
  trace::Span call_span(const char* name) const;
  StagePointer compile_for(const NamedShapes& shapes);
  void compile_for_load(const InputBindings& bindings);
  void reserve_memory(LoadedState& loaded);
  void replace_loaded(std::shared_ptr<LoadedState> replacement, bool is_bound);
  /// Null unless `inputs` replace weights.
  std::shared_ptr<Engine> variant_for(const RunInputs& inputs);
  void forget_runs_of_parent();

  const ModelOptions options_;
  const std::filesystem::path path_;
  const std::filesystem::path absolute_path_;
  Compiler compiler_;
  const Variables variables_;
  Runner runner_;
  AsyncLauncher launcher_;

  ForkSafeMutex mutex_;
  std::shared_ptr<LoadedState> loaded_;
  bool is_bound_ = false;
  /// The same model with some weights as inputs, by their names. So only those who replace a weight pay for
  /// it.
  std::map<std::vector<std::string>, std::shared_ptr<Engine>> variants_;
  AtFork at_fork_{{.in_child = [this] { forget_runs_of_parent(); }}};
};

/// Reads a model's file. Throws FileError or ModelError.
std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options);

}  // namespace hr
