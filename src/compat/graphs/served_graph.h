// A graph in a session, from being added to being removed.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "compat/common/options.h"
#include "compat/graphs/translate.h"

namespace hr::compat {

/// A session's, by name.
struct SharedVariables {
  std::mutex mutex;
  NamedVariables named;
};

class Served {
 public:
  virtual ~Served() = default;
  /// `given` is empty, or has the type and shape of each input.
  virtual void compile(const std::vector<TensorSpec>& given) = 0;
  /// Does nothing if it is loaded already.
  virtual void build(const std::vector<TensorSpec>& given) = 0;
  /// Ends its work, and waits for that.
  virtual void close() = 0;
};

class ServedGraph final : public Served {
 public:
  /// `node` is its name in a flow, if any.
  ServedGraph(std::shared_ptr<const Snapshot> graph, Options options,
              std::shared_ptr<SharedVariables> variables, std::string node = "");

  /// To be changed only before anything else is called.
  DeclaredInputs& declared() { return declared_; }
  void compile(const std::vector<TensorSpec>& given) override;
  void build(const std::vector<TensorSpec>& given) override;
  void load(const OptionMap& options, const std::optional<Stream>& stream);
  void close() override;
  void summarise(ge::CompiledGraphSummary& summary);
  void use_arena(const void* memory, size_t size);
  /// Throws Refusal unless it is compiled.
  void check_compiled();

  /// Loads it for inputs like these if need be, and checks those that are frozen.
  const Model& ready_for(const std::vector<Tensor>& inputs);
  /// Nothing if they depend on the data.
  std::optional<std::vector<TensorSpec>> outputs_for(const std::vector<Tensor>& inputs);
  bool is_loaded() const { return is_loaded_; }
  size_t output_count() const { return graph_->output_count(); }
  bool is_frozen(size_t input) const;
  /// For runs with a callback.
  const Stream& own_stream() const { return own_stream_; }

 private:
  struct Frozen {
    size_t index;
    std::atomic<const void*> address;
  };

  void open(std::vector<TensorSpec> inputs);
  void compile_locked(const std::vector<TensorSpec>& given, bool may_redefine);
  void compile_gears();
  void load_locked(const Options& options, const std::optional<Stream>& stream);

  const std::shared_ptr<const Snapshot> graph_;
  const Options options_;
  const std::shared_ptr<SharedVariables> variables_;
  const std::string node_;
  DeclaredInputs declared_;
  const Stream own_stream_;

  std::mutex mutex_;
  /// Once it is set, `model_` and `frozen_` stay as they are, and a run takes no lock.
  std::atomic<bool> is_loaded_ = false;
  std::optional<Model> model_;
  std::deque<Frozen> frozen_;
  LoadOptions bindings_;
  std::optional<ModelSummary> summary_, last_summary_;
  std::vector<Shape> last_shapes_;
};

}  // namespace hr::compat
