#include "samples.h"

#include "values.h"

namespace hr::python {

std::vector<Tensor> to_tensors(nb::handle arrays) {
  std::vector<Tensor> listed;
  for (const nb::handle array : arrays) listed.push_back(to_tensor(array, "the data"));
  return listed;
}

Samples to_samples(nb::handle given) {
  if (!PyDict_Check(given.ptr())) return to_tensors(given);
  NamedTensors named;
  for (const auto [name, array] : nb::borrow<nb::dict>(given))
    named[to_bytes(name)] = to_tensor(array, "the data");
  return named;
}

}  // namespace hr::python
