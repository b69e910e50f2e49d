// What padding a batch does to a model's answers.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "flow/layout/layout.h"

namespace hr::flow {

/// The part of the stage's `output`, which has `shape` for inputs of `padded` shapes, that belongs to a
/// message with `inputs`. A model's output axis is cut back if it bears the name of an input axis that was
/// padded.
Shape unpadded_shape(const StageLayout& stage, std::span<const Tensor> inputs, std::span<const Shape> padded,
                     size_t output, Shape shape);

/// Finds out whether a model ignores padding. A graph does not say which input is a mask, or what its values
/// mean, so this runs messages both padded and alone. One thread at a time.
class PaddingTrial {
 public:
  using Run = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

  explicit PaddingTrial(const StageLayout& stage) : stage_(stage) {}

  /// Whether all these messages may be padded to `padded`, but for axis 0. Each set of padded axes is tried
  /// in the first batch that has it, and then ever more rarely. One that has failed stays refused.
  /// A model fails if it has an output that could hide a difference, such as a label.
  bool allows(std::span<const std::vector<Tensor>> messages, std::span<const Shape> padded, const Run& run);

 private:
  struct Record {
    int64_t batches = 0;
    /// The count of batches at which it is tried again.
    int64_t next_trial = 0;
    bool has_failed = false;
  };
  enum class Outcome { kSame, kDifferent, kCannotRun };

  Outcome attempt(const std::vector<Tensor>& inputs, std::span<const Shape> padded, const Run& run);
  bool passes(Record& record, const std::vector<Tensor>& inputs, std::span<const Shape> padded,
              const Run& run);

  const StageLayout& stage_;
  /// By which axes of which inputs are padded.
  std::map<std::vector<bool>, Record> records_;
  /// The outputs that have been seen to take values other than whole numbers.
  std::set<size_t> fractional_outputs_;
};

}  // namespace hr::flow
