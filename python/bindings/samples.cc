#include "samples.h"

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

}  // namespace hr::python
