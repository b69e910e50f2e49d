// Losses, and the targets that they take.
#pragma once

#include "ir/builder.h"
#include "lower/source.h"
#include "train/settings.h"

namespace hr::train {

/// A class number that counts for nothing, as in PyTorch.
inline constexpr int64_t kIgnoredLabel = -100;

/// How one output is compared with its target.
struct Target {
  enum Kind : uint8_t { kSquares, kLabels, kShares, kBinary, kCustom };

  size_t output;
  Kind kind;
  ir::Type type;
  /// For cross-entropy.
  int64_t axis = 0, classes = 0;
};

class Objective {
 public:
  /// Throws InputError. Both must outlive it.
  Objective(const Settings& settings, const GraphDef& model);

  /// Of all that decides what it adds to a program.
  const Digest& key() const { return key_; }

  /// Throws InputError if targets of type `given` do not suit the output. Without one, it takes the usual.
  /// `is_binary` says that they are labels of 0 and 1.
  Target target_for(const ir::Program& forward, size_t output, const std::optional<ir::Type>& given,
                    bool is_binary) const;
  /// Any number of samples' targets, in the type and shape that a plan reads. Throws InputError, with the
  /// row.
  Tensor conformed(const Target& target, const Tensor& given) const;

  /// A scalar.
  ir::Value loss(ir::Builder& b, const Target& target, ir::Value prediction, ir::Value expected,
                 ir::Value entropy) const;
  /// The share of right answers, or no value if there are no classes.
  static ir::Value accuracy(ir::Builder& b, const Target& target, ir::Value prediction, ir::Value expected);

 private:
  size_t loss_of(size_t output) const { return settings_.loss.size() > 1 ? output : 0; }
  ir::Value custom_terms(ir::Builder& b, size_t output, const ir::Values& operands) const;

  const Settings& settings_;
  const GraphDef& model_;
  std::map<size_t, lower::Source> graphs_;
  Digest key_;
};

/// A tensor without contents, which is enough to lower with.
Tensor placeholder(const ir::Type& type);

}  // namespace hr::train
