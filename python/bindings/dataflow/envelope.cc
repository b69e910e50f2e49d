// A DataFlow message, as Python fills and reads it.
#include <nanobind/stl/vector.h>

#include "compat/stages/envelope.h"
#include "module.h"
#include "values.h"

namespace hr::python::dataflow {
namespace {

using compat::Envelope;
using ge::DataFlowInfo;

template <class T>
void bind_info_field(nb::class_<Envelope>& type, const char* name, T (DataFlowInfo::*get)() const,
                     void (DataFlowInfo::*set)(T)) {
  type.def_prop_rw(
      name, [get](const Envelope& self) { return (self.info.*get)(); },
      [set](Envelope& self, T value) { (self.info.*set)(value); });
}

nb::bytes get_user_data(const Envelope& self) {
  char bytes[compat::kUserBytes];
  self.info.GetUserData(bytes, sizeof(bytes));
  return nb::bytes(bytes, sizeof(bytes));
}

void set_user_data(Envelope& self, const nb::bytes& bytes) {
  self.info.SetUserData(bytes.c_str(), bytes.size());
}

void set_tensor(Envelope& self, nb::handle array) {
  self.tensors = {to_tensor(array, "the message")};
  self.body = Envelope::kTensor;
}

void set_raw_data(Envelope& self, nb::handle array) {
  self.tensors = {to_tensor(array, "the message")};
  self.body = Envelope::kRaw;
}

void set_tensor_list(Envelope& self, const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(to_tensor(array, "an item of the message"));
  self.tensors = std::move(tensors);
  self.body = Envelope::kList;
}

}  // namespace

void bind_envelope(nb::module_& module) {
  nb::class_<Envelope> type(module, "Envelope");
  bind_info_field(type, "start_time", &DataFlowInfo::GetStartTime, &DataFlowInfo::SetStartTime);
  bind_info_field(type, "end_time", &DataFlowInfo::GetEndTime, &DataFlowInfo::SetEndTime);
  bind_info_field(type, "flow_flags", &DataFlowInfo::GetFlowFlags, &DataFlowInfo::SetFlowFlags);
  bind_info_field(type, "transaction_id", &DataFlowInfo::GetTransactionId, &DataFlowInfo::SetTransactionId);
  type.def(nb::init<>())
      .def_rw("type", &Envelope::type)
      .def_rw("code", &Envelope::code)
      .def_rw("route_label", &Envelope::route_label)
      .def_rw("is_array", &Envelope::is_array)
      .def_prop_rw("user_data", get_user_data, set_user_data)
      .def_prop_ro("is_raw", [](const Envelope& self) { return self.body == Envelope::kRaw; })
      .def_prop_ro("batch_ids", [](const Envelope& self) { return self.info.GetBatchIds(); })
      .def_prop_ro("padding_count", [](const Envelope& self) { return self.info.GetPaddingCount(); })
      .def("empty_like", [](const Envelope& self) { return Envelope{self.info}; })
      .def(
          "arrays", [](const Envelope& self, bool writable) { return from_datum(self.tensors, writable); },
          nb::arg("writable") = false)
      .def("set_tensor", set_tensor)
      .def("set_raw_data", set_raw_data)
      .def("set_tensor_list", set_tensor_list);
}

}  // namespace hr::python::dataflow
