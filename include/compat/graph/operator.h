#pragma once

#include "graph/attribute.h"

namespace hr {
namespace compat {
struct OperatorState;
}
}  // namespace hr

namespace ge {

/// Copies refer to the same operator. A mistake in a call that returns no status fails `AddGraph`.
class HR_API Operator {
 public:
  Operator() = default;
  Operator(const AscendString& name, const AscendString& type);

  bool IsEmpty() const { return state_ == nullptr; }
  graphStatus GetName(AscendString& name) const;
  graphStatus GetOpType(AscendString& type) const;
  std::string GetName() const { return text(&Operator::GetName); }
  std::string GetOpType() const { return text(&Operator::GetOpType); }

  Operator& SetInput(const AscendString& input, const Operator& source, uint32_t output = 0);
  Operator& SetInput(const AscendString& input, const Operator& source, const AscendString& output);
  Operator& SetInput(uint32_t input, const Operator& source, uint32_t output);
  Operator& AddControlInput(const Operator& source);

  template <class T>
  Operator& SetAttr(const AscendString& name, const T& value) {
    hr::compat::Stored<T> stored = hr::compat::AttrStorage<T>::store(value);
    return set(name, hr::compat::AttrPointer(&stored));
  }
  Operator& SetAttr(const AscendString& name, std::initializer_list<int64_t> values) {
    return SetAttr(name, std::vector<int64_t>(values));
  }
  template <class T>
  graphStatus GetAttr(const AscendString& name, T& value) const {
    hr::compat::Stored<T> found = hr::compat::Stored<T>();
    const graphStatus status = get(name, hr::compat::AttrPointer(&found));
    if (status == GRAPH_SUCCESS) value = hr::compat::AttrStorage<T>::restore(found);
    return status;
  }

  graphStatus UpdateInputDesc(const AscendString& input, const TensorDesc& desc);
  graphStatus UpdateOutputDesc(const AscendString& output, const TensorDesc& desc);
  /// These give what was set. Shapes are not inferred before a graph is compiled.
  TensorDesc GetInputDescByName(const AscendString& input) const;
  TensorDesc GetOutputDescByName(const AscendString& output) const;
  TensorDesc GetInputDesc(uint32_t index) const;
  TensorDesc GetOutputDesc(uint32_t index) const;
  size_t GetInputsSize() const;
  size_t GetOutputsSize() const;

 protected:
  void DynamicInputRegister(uint32_t count);
  void set_dynamic_input(uint32_t index, const Operator& source, uint32_t output);

 private:
  friend struct hr::compat::Access;
  Operator& set(const AscendString& name, hr::compat::AttrPointer value);
  graphStatus get(const AscendString& name, hr::compat::AttrPointer value) const;
  std::string text(graphStatus (Operator::*getter)(AscendString&) const) const {
    AscendString found;
    (this->*getter)(found);
    return found.GetString();
  }

  std::shared_ptr<hr::compat::OperatorState> state_;
};

struct HR_API OperatorFactory {
  static bool IsExistOp(const AscendString& type);
  static Operator CreateOperator(const AscendString& name, const AscendString& type) { return {name, type}; }
};

}  // namespace ge
