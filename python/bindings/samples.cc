#include "samples.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "values.h"

namespace hr::python {

std::vector<Tensor> to_tensors(nb::handle arrays, const std::string& role) {
  std::vector<Tensor> listed;
  for (const nb::handle array : arrays) listed.push_back(to_tensor(array, role));
  return listed;
}

Samples to_samples(nb::handle given, const std::string& role) {
  if (!PyDict_Check(given.ptr())) return to_tensors(given, role);
  NamedTensors named;
  for (const auto [name, array] : nb::borrow<nb::dict>(given)) named[to_bytes(name)] = to_tensor(array, role);
  return named;
}

static DataStream::Reader reader_of(nb::handle iterator) {
  return [held = hold(iterator)] {
    std::optional<DataBatch> batch;
    with_gil([&] {
      // Earlier batches would otherwise be kept until the whole call returns.
      collect();
      const nb::object next = checked([&] { return PyIter_Next(held.get()); });
      if (!next) return;
      batch.emplace(DataBatch{to_samples(next[0])});
      if (!next[1].is_none()) batch->y = to_samples(next[1], "the targets");
    });
    return batch;
  };
}

ImageOptions to_image_options(nb::handle given) {
  return {nb::cast<std::vector<double>>(given["mean"]), nb::cast<std::vector<double>>(given["std"]),
          nb::cast<Shape>(given["size"])};
}

DataSource to_data_source(nb::handle given) {
  if (PyDict_Check(given.ptr())) return ImageFolder{to_bytes(given["path"]), to_image_options(given)};
  const auto open = [stream = hold(given)] {
    DataStream::Reader reader;
    with_gil([&] { reader = reader_of(checked([&] { return PyObject_GetIter(stream.get()); })); });
    return reader;
  };
  return DataStream{open, nb::cast<std::optional<int64_t>>(given.attr("count"))};
}

}  // namespace hr::python
