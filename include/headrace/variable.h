#pragma once

#include <map>
#include <memory>
#include <string>

#include "headrace/export.h"
#include "headrace/tensor.h"

namespace hr {

struct VariableState;

/// State that lasts between runs. Copies refer to the same variable, and any thread may use them. A run
/// sees one value throughout, and runs that assign it happen one at a time.
class HR_API Variable {
 public:
  /// Copies `value`, which also fixes the type and the shape.
  explicit Variable(const Tensor& value);

  /// A copy.
  Tensor get() const;
  /// Copies `value`. Throws InputError if it does not fit.
  void set(const Tensor& value) const;

 private:
  friend class Variables;
  std::shared_ptr<VariableState> state_;
};

using NamedVariables = std::map<std::string, Variable>;

}  // namespace hr
