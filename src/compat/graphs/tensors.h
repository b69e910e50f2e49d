// Converts the API's two kinds of tensor, ge::Tensor and gert::Tensor, to and from Headrace's.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fail.h"
#include "exe_graph/runtime/tensor.h"
#include "headrace/tensor.h"

namespace hr::compat {

/// Each throws StatusError if the other side has no such type.
DType dtype_from_code(int64_t code);
ge::DataType code_of(DType dtype);
/// From a name such as "DT_INT32".
DType dtype_from_name(const std::string& name);

/// The memory of a program's tensor.
struct TensorMemory {
  void* address = nullptr;
  size_t bytes = 0;
  std::shared_ptr<const void> owner = {};

  bool is_from_earlier_run() const;
};
TensorMemory memory_of(const ge::Tensor& tensor);
TensorMemory memory_of(const gert::Tensor& tensor);

/// The type and the sizes, of which some may be unknown.
TensorSpec spec_of(const ge::TensorDesc& desc);
TensorSpec spec_of(const Tensor& tensor);
/// Throws InputError unless all sizes are known.
Shape fixed_shape(const TensorSpec& spec);

/// A writable view. Throws InputError unless `memory` is large enough.
Tensor view_of(DType dtype, Shape shape, TensorMemory memory);
Tensor view_of(const ge::Tensor& tensor);
Tensor view_of(const gert::Tensor& tensor);
/// `alignment` must be a power of two from 32 to 1024.
Tensor aligned_zeros(DType dtype, Shape shape, uint32_t alignment);

/// Gives `target` the type and shape of `tensor`. It keeps its own memory.
void copy_description(ge::Tensor& target, const Tensor& tensor);
void copy_description(gert::Tensor& target, const Tensor& tensor);
/// The same, and `target` shares the memory of `tensor`.
void share_tensor(ge::Tensor& target, const Tensor& tensor);
void share_tensor(gert::Tensor& target, const Tensor& tensor);

/// An error says which of the inputs is at fault.
template <class ApiTensor>
std::vector<Tensor> views_of(const std::vector<ApiTensor>& inputs) {
  std::vector<Tensor> views;
  views.reserve(inputs.size());
  for (const ApiTensor& input : inputs) {
    try {
      views.push_back(view_of(input));
    } catch (const InputError&) {
      rethrow_at(join("input ", views.size()));
    }
  }
  return views;
}

/// They share the memory of `tensors`.
template <class ApiTensor>
std::vector<ApiTensor> to_api_tensors(const std::vector<Tensor>& tensors) {
  std::vector<ApiTensor> converted(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) share_tensor(converted[i], tensors[i]);
  return converted;
}

}  // namespace hr::compat
