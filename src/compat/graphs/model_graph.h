// An ordinary graph, which is compiled to a Model and run.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "compat/common/options.h"
#include "compat/graphs/added_graph.h"
#include "compat/graphs/translate.h"
#include "ge/ge_graph_compile_summary.h"
#include "headrace/model.h"
#include "headrace/stream.h"

namespace hr::compat {

/// It is compiled, then loaded, then run. Each step does the earlier ones if need be.
class ModelGraph final : public AddedGraph {
 public:
  /// `node` is its name in a FlowGraph, if any.
  ModelGraph(std::shared_ptr<const Snapshot> graph, OptionSet options,
             std::shared_ptr<SessionVariables> variables, std::string node = "");

  /// To be changed only before anything else is called.
  DeclaredInputs& declared() { return declared_; }
  /// Those, or once it is compiled, the model's.
  DeclaredInputs current_inputs();
  size_t output_count() const { return graph_->output_count(); }

  void compile(const std::vector<TensorSpec>& given) override;
  void build(const std::vector<TensorSpec>& given) override;
  /// It holds no messages.
  void finish() override {}
  void close() override;

  void load(const OptionMap& options, const std::optional<Stream>& stream);
  bool is_loaded() const { return is_loaded_; }
  /// Throws StatusError unless it is compiled.
  void check_compiled();
  ge::CompiledGraphSummary summary();
  void set_arena(const void* memory, size_t size);

  /// Loads it for inputs like these if need be, and checks those that are frozen.
  const Model& prepare_run(const std::vector<Tensor>& inputs);
  /// Nothing if they depend on the data.
  std::optional<std::vector<TensorSpec>> output_specs(const std::vector<Tensor>& inputs);
  bool is_frozen(size_t input) const;
  /// For runs with a callback.
  const Stream& callback_stream() const { return callback_stream_; }

 private:
  struct FrozenAddress {
    size_t input;
    /// Null until the first run, unless the option gave it.
    std::atomic<const void*> address;
  };

  /// Where the input specs that `compile_locked` gets come from.
  enum class SpecSource {
    /// They replace what the graph declares.
    kCompileCall,
    /// They only give a type to inputs that have none.
    kFirstRun
  };

  void compile_locked(const std::vector<TensorSpec>& given, SpecSource source);
  DeclaredInputs current_inputs_locked() const;
  bool merge_specs(DeclaredInputs& inputs, const std::vector<TensorSpec>& given, SpecSource source) const;
  void open_model_for(std::vector<TensorSpec> inputs);
  void compile_dynamic_dims();
  void compile_for_shapes_of(const std::vector<TensorSpec>& given);

  void load_locked(const OptionSet& options, const std::optional<Stream>& stream);
  const TensorSpec& input_for_option(size_t index, const char* option) const;
  void freeze(const FrozenInput& input, const std::vector<size_t>& host_inputs);
  void check_frozen_addresses(const std::vector<Tensor>& inputs);
  bool is_static() const { return summary_ && summary_->is_static; }

  const std::shared_ptr<const Snapshot> graph_;
  const OptionSet options_;
  const std::shared_ptr<SessionVariables> variables_;
  const std::string node_;
  DeclaredInputs declared_;
  const Stream callback_stream_;

  std::mutex mutex_;
  /// Once it is set, `model_` and `frozen_` stay as they are, and a run takes no lock.
  std::atomic<bool> is_loaded_ = false;
  std::optional<Model> model_;
  std::deque<FrozenAddress> frozen_;
  LoadOptions load_options_;
  /// Only if the inputs have no open sizes.
  std::optional<ModelSummary> summary_;
  /// What `output_specs` last found, and for which input shapes.
  std::optional<ModelSummary> last_summary_;
  std::vector<Shape> last_shapes_;
};

}  // namespace hr::compat
