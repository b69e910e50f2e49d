// Python callables as pipeline functions.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "headrace/error.h"
#include "module.h"
#include "values.h"

namespace hr::python {
namespace {

using Maker = std::function<std::shared_ptr<void>()>;

thread_local FlowCall* current_call = nullptr;

FlowCall& this_call() {
  if (current_call == nullptr)
    throw Error("the header of a message can only be used inside a pipeline function, on its own thread");
  return *current_call;
}

// Passing an input on needs no new message, and no new check of who else can write it.
Message output_of(const FlowCall& call, nb::handle value, Py_ssize_t held) {
  for (const Message& input : call.inputs()) {
    if (object_in(input).is(value)) return input;
  }
  return to_message(value, held);
}

void emit(FlowCall& call, const nb::object& result) {
  if (result.is_none()) return;

  if (call.output_count() == 1) {
    Message output = output_of(call, result, 1);
    return call.emit_all({&output, 1});
  }
  if (!PyTuple_Check(result.ptr()) && !PyList_Check(result.ptr())) {
    throw InputError("its node has " + std::to_string(call.output_count()) +
                     " outputs, so the function must give a tuple of as many, but it gave a " +
                     Py_TYPE(result.ptr())->tp_name);
  }
  Messages outputs;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(result.ptr()); ++i) {
    outputs.push_back(
        output_of(call, PySequence_Fast_GET_ITEM(result.ptr(), i), Py_REFCNT(result.ptr()) == 1 ? 1 : 0));
  }
  call.emit_all(outputs);
}

void call_python(nb::handle function, FlowCall& call, bool generates) {
  const std::span<const Message> inputs = call.inputs();
  const nb::object arguments = nb::steal(PyTuple_New(std::ssize(inputs)));
  for (size_t i = 0; i < inputs.size(); ++i)
    PyTuple_SET_ITEM(arguments.ptr(), i, from_message(inputs[i]).release().ptr());
  const nb::object result = checked([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (!generates) {
    if (PyGen_Check(result.ptr()) || PyCoro_CheckExact(result.ptr())) {
      throw InputError(
          PyGen_Check(result.ptr())
              ? "the function returned a generator, but is not written as one; use `yield from` in it"
              : "the function is async; give the node an ordinary function");
    }
    return emit(call, result);
  }
  while (const nb::object part = checked([&] { return PyIter_Next(result.ptr()); })) {
    emit(call, part);
    collect();
  }
}

FunctionPp define(nb::handle function, const std::shared_ptr<const Maker>& maker, const std::string& name,
                  bool generates, bool shares, size_t least, std::optional<size_t> most) {
  FunctionPp::Definition definition = {.make_object = maker,
                                       .shares_object = shares,
                                       .generates = generates,
                                       .name = name,
                                       .least_inputs = least,
                                       .most_inputs = most.value_or(SIZE_MAX)};
  // With an object, `function` is the name of its method.
  definition.call = [function = hold(function), generates](void* object, FlowCall& call) {
    const std::unique_ptr<FlowCall, void (*)(FlowCall*)> current(current_call = &call,
                                                                 [](FlowCall*) { current_call = nullptr; });
    try {
      call_python(object == nullptr ? nb::borrow(function.get())
                                    : nb::getattr(static_cast<PyObject*>(object), function.get()),
                  call, generates);
    } catch (const nb::python_error& error) {
      throw PythonError(error);
    }
  };
  definition.around_calls = [](const InterruptScope::Action& calls) {
    with_gil([&] {
      const InterruptScope sleeps_without_gil({}, without_gil);
      calls();
      collect();
    });
  };
  return FunctionPp(std::move(definition));
}

// `manager()` gives a context manager: entering it sets the object up, and leaving it tears it down.
std::shared_ptr<const Maker> maker_of(nb::handle manager) {
  return std::make_shared<const Maker>([manager = hold(manager)] {
    std::shared_ptr<void> made;
    with_gil([&] {
      const nb::object life = nb::handle(manager.get())();
      PyObject* object = life.attr("__enter__")().release().ptr();
      made = std::shared_ptr<void>(object, [life = life.inc_ref().ptr()](void* done) {
        with_gil([&] {
          Py_DECREF(static_cast<PyObject*>(done));
          if (!nb::steal(PyObject_CallMethod(life, "__exit__", "OOO", Py_None, Py_None, Py_None)))
            PyErr_WriteUnraisable(life);
          Py_DECREF(life);
        });
      });
    });
    return made;
  });
}

struct ObjectMaker {
  std::shared_ptr<const Maker> make;
};

}  // namespace

nb::tuple from_header(const Header& header) {
  return nb::make_tuple(header.start_time, header.end_time, header.end_of_segment, header.end_of_stream,
                        header.padding, from_message(header.user_data));
}

Header to_header(const nb::tuple& fields) {
  return {nb::cast<std::optional<int64_t>>(fields[0]),
          nb::cast<std::optional<int64_t>>(fields[1]),
          nb::cast<bool>(fields[2]),
          nb::cast<bool>(fields[3]),
          nb::cast<int64_t>(fields[4]),
          to_message(fields[5], 0)};
}

void bind_functions(nb::module_& module) {
  nb::class_<ObjectMaker>(module, "ObjectMaker").def("__init__", [](ObjectMaker* self, nb::handle manager) {
    new (self) ObjectMaker{maker_of(manager)};
  });
  nb::class_<FunctionPp>(module, "FunctionPp")
      .def_static(
          "define",
          [](nb::handle function, std::optional<ObjectMaker> maker, const std::string& name, bool generates,
             bool shares, size_t least, std::optional<size_t> most) {
            return define(function, maker ? maker->make : nullptr, name, generates, shares, least, most);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("with_origin",
           [](const FunctionPp& function, nb::handle origin) {
             FunctionPp::Definition definition = function.definition();
             return definition.origin = adopted(origin), FunctionPp(std::move(definition));
           })
      .def_static("load", [](const std::filesystem::path& library, const std::string& name,
                             const nb::dict& parameters) {
        return FunctionPp::load(library, name, to_attributes(parameters));
      });
  module.def("get_header", [] { return from_header(this_call().header()); });
  module.def("set_header", [](const nb::tuple& fields) { this_call().set_header(to_header(fields)); });
  module.def("message_id", [] { return this_call().id(); });
}

}  // namespace hr::python
