#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headrace/export.h"
#include "headrace/graph.h"
#include "headrace/stream.h"
#include "headrace/tensor.h"
#include "headrace/variable.h"

namespace hr {

class Engine;

/// kBFloat16 rounds the factors of products with weights to 8 significant bits, for speed.
enum class Precision { kFloat32, kBFloat16 };

struct ModelOptions {
  /// The most threads that one run may use, the caller's included. 0 means the whole pool.
  int threads = 0;
  /// Turns the compile cache on. By default, HEADRACE_CACHE_DIR.
  std::filesystem::path cache_dir = {};
  /// Names the model's entries for people: 1 to 128 letters, digits, `_` or `-`.
  std::optional<std::string> key = {};
  /// Used in place of the graph's own of those names, which is how models share state.
  NamedVariables variables = {};
  Precision precision = Precision::kFloat32;
  /// One of `devices()`. The CPU runs whatever that device cannot.
  std::string device = "cpu";
  /// Other devices for some nodes, by their name or else their operator type.
  std::map<std::string, std::string> placement = {};
  /// Which of a TFLite or circle file's signatures to run, under that signature's names.
  std::string signature = {};
  /// At 1, compiling writes its stages to `dump_dir` as Graphviz files; at 2, with their constants.
  int dump_level = 0;
  std::filesystem::path dump_dir = {};
  /// "linear" runs the steps in the graph's order, "dataflow" those on the longest path first, and
  /// "parallel" independent ones at the same time.
  std::string executor = "linear";
  /// Lets measured times choose the devices that `placement` leaves open, and the order of the steps.
  bool scheduler = false;
  /// Compiling takes those measurements, and keeps them in the cache. It needs the scheduler and "dataflow".
  bool profiling_mode = false;
  /// If given, the model computes only these values, which may be inner ones, and takes only the inputs that
  /// they need.
  std::vector<std::string> outputs = {};
};

struct ModelStats {
  /// The plans compiled so far. Each new set of input shapes needs one.
  int64_t compiles = 0;
  /// The plans that were taken from the compile cache instead.
  int64_t cache_hits = 0;
  /// Working memory held for runs.
  size_t arena_bytes = 0;
  /// Packed weights and other constants, shared by all plans.
  size_t weight_bytes = 0;
};

using NamedTensors = std::map<std::string, Tensor>;
using NamedData = std::map<std::string, Datum>;
using NamedShapes = std::map<std::string, Shape>;

/// A model compiled for one set of input shapes.
struct ModelSummary {
  /// Whether one plan covers it. If not, a shape or a branch depends on data, and the rest is only about
  /// the first plan.
  bool is_static = false;
  /// Enough for `LoadOptions::arena`, at any address.
  size_t arena_bytes = 0;
  size_t weight_bytes = 0;
  /// With their actual shapes, if it is static.
  std::vector<TensorSpec> outputs;
};

struct LoadOptions {
  /// If given, loading is done on this stream, and the call returns at once.
  std::optional<Stream> stream = {};
  /// Bound by address, read in place at every run, and left out of later calls.
  NamedTensors frozen_inputs = {};
  /// `run_async` copies these, so that the caller may reuse them at once.
  std::vector<std::string> host_inputs = {};
  /// The working memory of all runs, which then happen one at a time. Any writable tensor will do.
  std::optional<Tensor> arena = {};
};

struct RunOptions {
  /// The stream to run on. By default, one that belongs to the model.
  std::optional<Stream> stream = {};
  /// If given, the tensors to write the outputs into, as for `run_into`.
  std::vector<Tensor> outputs = {};
  /// Called on the stream when the run has ended, well or not.
  std::function<void(const Future&)> callback = {};
};

/// A graph that is ready to run, from any number of threads at once. Copies refer to the same model.
class HR_API Model {
 public:
  /// Reads and checks an ONNX, TFLite or circle file, or an nnpackage. Throws FileError or ModelError.
  explicit Model(const std::filesystem::path& path, const ModelOptions& options = {});
  explicit Model(const Graph& graph, const ModelOptions& options = {});

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// The key-value pairs of an ONNX file.
  std::map<std::string, std::string> metadata() const;

  /// Compiles now what the first run at these shapes would. Inputs of fixed shape may be left out.
  ModelSummary compile(const NamedShapes& shapes = {}) const;
  /// Compiles if that has not been done, and takes the memory that runs at the compiled shapes need. Inputs
  /// or an arena in `options` replace those of an earlier call.
  void load(const LoadOptions& options = {}) const;
  /// Waits for the runs in flight, and lets go of plans, packed weights and all that `load` bound.
  void unload() const;
  /// Whether `load` has bound the input with this index.
  bool is_frozen(size_t input) const;
  const NamedVariables& variables() const;

  /// Takes inputs by position or by name, never modifies them, and gives new tensors in the order of
  /// `outputs()`. Throws InputError if they do not fit. The outputs are on the model's GPU if one of the
  /// inputs passed is, and otherwise on the host. A weight that the file also lists as an input may be passed
  /// by name, and is then replaced for that run.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  std::vector<Tensor> run(const NamedTensors& inputs) const;
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs) const {
    return run(std::vector<Tensor>(inputs));
  }

  /// Writes into the caller's tensors, which must have the outputs' types and shapes. After `load`, a
  /// static model allocates nothing here.
  void run_into(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;
  /// Like `run`, or with `outputs` like `run_into`, for a model that has sequences, maps or optionals.
  std::vector<Datum> run_any(std::vector<Datum> inputs, std::span<Tensor> outputs = {}) const;
  std::vector<Datum> run_any(const NamedData& inputs, std::span<Tensor> outputs = {}) const;

  /// Checks the inputs, and returns as soon as the stream has room. Without a stream in `options`, it copies
  /// those that the caller could still change. On a stream, all but host inputs are read during the run.
  Future run_async(const std::vector<Tensor>& inputs, RunOptions options = {}) const;
  Future run_async(const NamedTensors& inputs, RunOptions options = {}) const;
  Future run_async(std::initializer_list<Tensor> inputs, RunOptions options = {}) const {
    return run_async(std::vector<Tensor>(inputs), std::move(options));
  }
  Future run_any_async(std::vector<Datum> inputs, RunOptions options = {}) const;
  Future run_any_async(const NamedData& inputs, RunOptions options = {}) const;

  ModelStats stats() const;

 private:
  friend class Engine;
  explicit Model(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}
  std::shared_ptr<Engine> engine_;
};

/// Names of the usable devices; "cpu" is first.
HR_API std::vector<std::string> devices();

}  // namespace hr
