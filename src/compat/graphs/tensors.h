// The API's two kinds of tensor, to and from Headrace's.
#pragma once

#include "compat/common/access.h"
#include "compat/common/status.h"
#include "headrace/tensor.h"

namespace hr::compat {

/// Both throw Refusal if the other side has no such type.
DType dtype_from(int64_t code);
ge::DataType code_of(DType dtype);
/// From a name such as "DT_INT32".
DType dtype_called(const std::string& name);

/// The memory of a program's tensor.
struct Memory {
  void* address;
  size_t bytes;
  std::shared_ptr<const void> owner;

  /// Whether an earlier run allocated it.
  bool is_ours() const;
};
Memory memory_of(const ge::Tensor& tensor);
Memory memory_of(const gert::Tensor& tensor);

/// The type and the sizes, of which some may be unknown.
TensorSpec spec_of(const ge::TensorDesc& desc);
TensorSpec spec_of(const Tensor& tensor);
/// Throws InputError unless all sizes are known.
Shape fixed_shape(const TensorSpec& spec);

/// A writable view. Throws InputError unless `memory` has room for it.
Tensor view_of(DType dtype, Shape shape, Memory memory);
Tensor view_of(const ge::Tensor& tensor);
Tensor view_of(const gert::Tensor& tensor);
/// Zeros, at an alignment that is a power of two from 32 to 1024.
Tensor aligned_zeros(DType dtype, Shape shape, uint32_t alignment);

/// Gives `target` the type and shape of `tensor`, and its memory too unless `keeps_memory`.
void assign(ge::Tensor& target, const Tensor& tensor, bool keeps_memory = false);
void assign(gert::Tensor& target, const Tensor& tensor, bool keeps_memory = false);

template <class Theirs>
std::vector<Tensor> views_of(const std::vector<Theirs>& tensors) {
  std::vector<Tensor> views;
  views.reserve(tensors.size());
  for (const Theirs& tensor : tensors) {
    try {
      views.push_back(view_of(tensor));
    } catch (const InputError&) {
      rethrow_at(join("input ", views.size()));
    }
  }
  return views;
}

template <class Theirs>
std::vector<Theirs> exported(const std::vector<Tensor>& tensors) {
  std::vector<Theirs> theirs(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) assign(theirs[i], tensors[i]);
  return theirs;
}

}  // namespace hr::compat
