// Which loss each output has, and the targets that it takes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/hash.h"
#include "ir/builder.h"
#include "lower/driver/source.h"
#include "train/settings.h"

namespace hr::train {

/// How one output is compared with its target.
struct Target {
  enum Kind : uint8_t {
    kSquaredError,
    /// Cross-entropy with class numbers.
    kLabels,
    /// Cross-entropy with a probability for each class.
    kProbabilities,
    /// Binary cross-entropy.
    kBinary,
    /// The user's graph.
    kCustom,
  };

  size_t output;
  Kind kind;
  ir::Type type;
  // Only for cross-entropy.
  int64_t class_axis = 0;
  int64_t classes = 0;

  bool has_accuracy() const { return kind == kLabels || kind == kProbabilities || kind == kBinary; }
};

class Objective {
 public:
  /// Throws InputError. Both must outlive it.
  Objective(const Settings& settings, const GraphDef& model);

  /// A digest of all that decides what it adds to a program.
  const Digest& key() const { return key_; }

  /// Throws InputError if targets of type `given` do not suit the output. Without `given`, it assumes the
  /// usual type. `is_binary` says that the targets hold only 0 and 1.
  Target target_for(const ir::Program& forward, size_t output, const std::optional<ir::Type>& given,
                    bool is_binary) const;
  /// Any number of samples' targets, in the type and shape that a plan reads. Throws InputError, with the
  /// row of a wrong value.
  Tensor conformed(const Target& target, const Tensor& given) const;

  /// A scalar. `entropy` serves any random operators in a custom loss.
  ir::Value loss(ir::Builder& b, const Target& target, ir::Value prediction, ir::Value expected,
                 ir::Value entropy) const;
  /// The share of right answers, for a target that has an accuracy.
  static ir::Value accuracy(ir::Builder& b, const Target& target, ir::Value prediction, ir::Value expected);

 private:
  size_t loss_index(size_t output) const { return settings_.loss.size() > 1 ? output : 0; }
  std::string loss_name(const ir::Program& forward, size_t output, const std::optional<ir::Type>& given,
                        bool is_binary) const;
  Target cross_entropy_target(const ir::Program& forward, size_t output,
                              const std::optional<ir::Type>& given) const;

  const Settings& settings_;
  const GraphDef& model_;
  /// By their position in the list of losses.
  std::map<size_t, lower::Source> custom_losses_;
  Digest key_;
};

/// A tensor without contents, which is enough to lower with.
Tensor placeholder(const ir::Type& type);

}  // namespace hr::train
