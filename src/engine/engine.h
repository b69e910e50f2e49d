#pragma once

#include "base/fail.h"
#include "base/fork.h"
#include "engine/loading.h"
#include "engine/stage_runner.h"
#include "engine/variables.h"

namespace hr {

/// What stands behind a Model: its life from compiling to unloading, and its runs.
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

  const GraphDef& graph() const { return compiler_.source().graph(); }
  const ModelOptions& options() const { return options_; }
  /// Empty unless it comes from a file.
  const std::filesystem::path& absolute_path() const { return absolute_path_; }
  /// Whether `load` has bound inputs or an arena.
  bool is_bound();
  Compiler& compiler() { return compiler_; }
  /// Null if it runs on the CPU alone.
  DeviceMemory* device() const { return compiler_.backend().device(); }
  const NamedVariables& variables() const { return variables_.named(); }
  std::shared_ptr<Loading> loading();
  ModelStats stats();

  /// The first stage, which is the whole model unless a shape depends on data.
  StagePointer compile(const NamedShapes& shapes);
  ModelSummary summarise(const CompiledStage& stage);
  void load(const LoadOptions& options);
  void unload();
  /// If the cache is on: compiles a model of fixed shapes, or else sees whether the cache knows it.
  void consult_cache();

  /// `inputs` come from `loading.complete`. With `outputs`, it gives those. `stays` says which
  /// outputs stay on the device; by default all do if an input that is not frozen is there.
  lower::Data run(Loading& loading, lower::Data inputs, std::span<Tensor> outputs = {},
                  const std::vector<bool>& stays = {});
  std::vector<Tensor> run_tensors(const std::vector<Tensor>& inputs, const std::vector<bool>& stays = {});
  void run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  Future launch(std::shared_ptr<Loading> loading, lower::Data inputs, RunOptions options);

 private:
  trace::Span span(const char* call) const;
  trace::Span run_span() const;
  StagePointer first_stage(std::span<const Datum> inputs);
  void take_memory(Loading& loading);
  void compile_for_load(const Loading& loading);
  void replace_loading(std::shared_ptr<Loading> replacement, bool is_bound);
  void check_buffers(std::span<Tensor> outputs) const;
  bool run_in_place(Workspace& workspace, std::span<Tensor> outputs);
  lower::Data run_stages(Workspace& workspace, lower::Data inputs, std::span<Tensor> outputs,
                         const std::vector<bool>& stays = {});
  lower::Data run_whole(const CompiledStage& stage, Workspace& workspace, const lower::Data& inputs,
                        const std::vector<bool>& stays);
  void copy_changeable(const Loading& loading, lower::Data& inputs);
  [[noreturn]] void blame(const ShapeError& error, std::span<const Datum> inputs) const;

  const ModelOptions options_;
  const std::filesystem::path path_, absolute_path_;
  Compiler compiler_;
  const Variables variables_;
  Entropy entropy_;

  BriefMutex mutex_;
  std::shared_ptr<Loading> loading_;
  bool is_bound_ = false;
  Stream own_stream_;
  /// The callers' buffers that runs on it have yet to write.
  std::vector<std::weak_ptr<std::vector<Tensor>>> promised_;
  // The runs of the parent's other threads never end in a child, so their references must not count.
  AtFork at_fork_{{.in_child = [this] {
    if (loading_.use_count() > 1) loading_ = {loading_.get(), [kept = loading_](Loading*) {}};
  }}};
};

std::shared_ptr<Engine> open_engine(const std::filesystem::path& path, const ModelOptions& options);

}  // namespace hr
