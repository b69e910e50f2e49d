// Tensors on a GPU, which come and go by DLPack.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/device_memory.h"
#include "base/dtype_traits.h"
#include "headrace/error.h"
#include "headrace/model.h"
#include "module.h"
#include "values.h"

namespace hr::python {
namespace {

using Code = nb::dlpack::dtype_code;

// Unlike NumPy, the libraries that share GPU memory know bfloat16.
nb::dlpack::dtype gpu_dlpack_type(DType dtype) {
  return dtype == DType::kBFloat16 ? nb::dlpack::dtype{static_cast<uint8_t>(Code::Bfloat), 16, 1}
                                   : dlpack_type(dtype);
}

// N for "cuda:N".
int device_index(std::string_view device) {
  const size_t colon = device.find(':');
  return colon == std::string_view::npos ? 0 : std::stoi(std::string(device.substr(colon + 1)));
}

bool is_packed(const nb::dlpack::dltensor& tensor) {
  const bool is_empty = std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0;
  if (tensor.strides == nullptr || is_empty) return true;
  int64_t stride = 1;
  for (int32_t axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

// The capsule is kept rather than consumed, so that dropping it later is like dropping any reference.
Tensor from_capsule(nb::handle capsule, const std::string& role, bool writable) {
  const auto* shared =
      static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (shared == nullptr) throw nb::python_error();
  const Shape shape(shared->shape, shared->shape + shared->ndim);
  if (!is_packed(*shared))
    throw InputError(role + " is on a GPU but is not packed; make it contiguous there first");
  for (const DType dtype : all_dtypes()) {
    if (traits(dtype).is_storage_only || gpu_dlpack_type(dtype) != shared->dtype) continue;
    const Tensor view = Tensor::writable_view(
        dtype, shape, static_cast<char*>(shared->data) + shared->byte_offset, hold(capsule));
    return (writable ? view : view.read_only())
        .located_on("cuda:" + std::to_string(shared->device.device_id));
  }
  throw InputError(role + " is on a GPU, but does not hold floats, integers or bools");
}

nb::object to_dlpack(const Tensor& tensor) {
  if (traits(tensor.dtype()).is_storage_only) throw nb::buffer_error("DLPack cannot carry this element type");
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::array_api>(const_cast<void*>(tensor.address()), shape.size(), shape.data(),
                                    owner_of(tensor), nullptr, gpu_dlpack_type(tensor.dtype()),
                                    nb::device::cuda::value, device_index(tensor.device()))
      .cast();
}

// Always a copy, even if `value` is on that device already.
nb::object copy_to(nb::handle value, const std::string& device) {
  const Tensor tensor = to_tensor(value, "the array");
  const Tensor copy = released([&] {
    const Tensor moved = tensor.to(device);
    return moved.device() == tensor.device() ? moved.clone() : moved;
  });
  return to_array(copy, /*writable=*/true);
}

nb::object share_on_device(nb::handle value) { return from_device_tensor(to_writable_tensor(value)); }

void copy_into(nb::handle buffer, nb::handle value) {
  Tensor to = to_writable_tensor(buffer);
  const Tensor from = to_tensor(value, "the array");
  if (to.dtype() != from.dtype() || to.size() != from.size())
    throw InputError("the array does not fit the buffer");
  released([&] { copy_elements(to, from); });
}

// The caller keeps that memory alive.
nb::object view_on_device(uintptr_t address, const std::string& dtype, const Shape& shape,
                          const std::string& device) {
  if (is_string(dtype_named(dtype))) throw InputError("strings cannot be on a GPU");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): other libraries give addresses as numbers.
  const Tensor view = Tensor::writable_view(dtype_named(dtype), shape, reinterpret_cast<void*>(address));
  return from_device_tensor(released([&] { return view.located_on(device); }));
}

nb::object call_on_device(const std::string& device, const nb::callable& function) {
  DeviceMemory* memory = released([&] { return DeviceMemory::of(Tensor().located_on(device)); });
  nb::object result;
  memory->while_current([&] { result = function(); });
  return result;
}

}  // namespace

std::optional<Tensor> device_tensor_in(nb::handle value, const std::string& role, bool writable) {
  static const nb::handle kFind = nb::object(from_package("_base.tensors", "find_on_device")).release();
  const nb::object found = kFind(value, to_str(role));
  if (found.is_none()) return std::nullopt;
  return PyCapsule_CheckExact(found.ptr()) ? from_capsule(found, role, writable) : nb::cast<Tensor>(found);
}

nb::object from_device_tensor(const Tensor& tensor) {
  static const nb::handle kWrap =
      nb::object(from_package("_base.tensors", "DeviceTensor").attr("_wrap")).release();
  return kWrap(nb::cast(tensor, nb::rv_policy::copy));
}

void bind_devices(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("shape", &Tensor::shape)
      .def("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype()); })
      .def("device", &Tensor::device)
      .def("address", [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.address()); })
      .def("to_dlpack", to_dlpack);
  module.def("copy_to", copy_to, nb::arg().none(), nb::arg());
  module.def("share_on_device", share_on_device);
  module.def("copy_into", copy_into);
  module.def("view_on_device", view_on_device);
  module.def("call_on_device", call_on_device);
  module.def(
      "devices", [] { return released(devices); },
      "The names of the devices that a model can use, such as cpu and cuda.");
}

}  // namespace hr::python
