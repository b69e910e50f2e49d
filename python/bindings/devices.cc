// Tensors on a GPU, which come and go by DLPack.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/dtype_traits.h"
#include "headrace/error.h"
#include "module.h"
#include "values.h"

namespace hr::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype exchanged_type(DType dtype) {
  return dtype == DType::kBFloat16 ? nb::dlpack::dtype{static_cast<uint8_t>(Code::Bfloat), 16, 1}
                                   : dlpack_type(dtype);
}

int index_of(std::string_view device) {
  return device == "cuda" ? 0 : std::stoi(std::string(device.substr(5)));
}

// The capsule is kept rather than consumed, so that dropping it later is like dropping any reference.
Tensor from_capsule(nb::handle capsule, const std::string& role, bool writable) {
  const auto* lent =
      static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (lent == nullptr) throw nb::python_error();
  const Shape shape(lent->shape, lent->shape + lent->ndim);
  int64_t stride = std::ranges::count(shape, 0) > 0 ? 0 : 1;
  for (int32_t axis = lent->ndim - 1; axis >= 0 && lent->strides != nullptr && stride > 0;
       stride *= shape[axis--]) {
    if (shape[axis] > 1 && lent->strides[axis] != stride)
      throw InputError(role + " is on a GPU but is not packed; make it contiguous there first");
  }
  for (const DType dtype : all_dtypes()) {
    if (traits(dtype).is_storage_only || exchanged_type(dtype) != lent->dtype) continue;
    const Tensor view = Tensor::writable_view(
        dtype, shape, static_cast<char*>(lent->data) + lent->byte_offset, hold(capsule));
    return (writable ? view : view.read_only()).located_on("cuda:" + std::to_string(lent->device.device_id));
  }
  throw InputError(role + " is on a GPU, but does not hold floats, integers or bools");
}

nb::object lend(const Tensor& tensor) {
  if (traits(tensor.dtype()).is_storage_only) throw nb::buffer_error("DLPack cannot carry this element type");
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::array_api>(const_cast<void*>(tensor.address()), shape.size(), shape.data(),
                                    owner_of(tensor), nullptr, exchanged_type(tensor.dtype()),
                                    nb::device::cuda::value, index_of(tensor.device()))
      .cast();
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
      .def("lend", lend);
  module.def(
      "move_to",
      [](nb::handle value, const std::string& device) {
        const Tensor tensor = to_tensor(value, "the array");
        return to_array(released([&] {
                          const Tensor moved = tensor.to(device);
                          return moved.device() == tensor.device() ? moved.clone() : moved;
                        }),
                        true);
      },
      nb::arg().none(), nb::arg());
  module.def("devices", [] { return released(devices); });
}

}  // namespace hr::python
