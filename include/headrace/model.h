#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "headrace/export.h"
#include "headrace/graph.h"
#include "headrace/tensor.h"

namespace hr {

class Engine;

struct ModelOptions {
  /// The most threads that one run may use, the caller's included. 0 means the whole pool.
  int threads = 0;
};

struct ModelStats {
  /// Plans made so far: one per new set of input shapes.
  int64_t compiles = 0;
  /// Working memory held for runs.
  size_t arena_bytes = 0;
  /// Packed weights and other constants, shared by all plans.
  size_t weight_bytes = 0;
};

using NamedTensors = std::map<std::string, Tensor>;
using NamedData = std::map<std::string, Datum>;
using NamedShapes = std::map<std::string, Shape>;

/// A graph that is ready to run, from any number of threads at once. Copies refer to the same model.
class HR_API Model {
 public:
  /// Reads and checks the graph. Throws FileError or ModelError.
  explicit Model(const std::filesystem::path& path, const ModelOptions& options = {});
  explicit Model(const Graph& graph, const ModelOptions& options = {});

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;

  /// Compiles now what the first run at these shapes would. Inputs of fixed shape may be left out.
  void compile(const NamedShapes& shapes = {}) const;

  /// Takes inputs by position or by name, never modifies them, and gives new tensors in the order of
  /// `outputs()`. Throws InputError if they do not fit.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  std::vector<Tensor> run(const NamedTensors& inputs) const;
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs) const {
    return run(std::vector<Tensor>(inputs));
  }

  /// The same, for a model whose inputs or outputs include sequences or optionals.
  std::vector<Datum> run_any(std::vector<Datum> inputs) const;
  std::vector<Datum> run_any(const NamedData& inputs) const;

  ModelStats stats() const;

 private:
  std::shared_ptr<Engine> engine_;
};

/// Names of the usable devices; "cpu" is first.
HR_API std::vector<std::string> devices();

}  // namespace hr
