// Python callables as pipeline functions.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <chrono>
#include <utility>

#include "functions.h"
#include "headrace/error.h"
#include "headrace/function.h"
#include "module.h"
#include "snapshots.h"
#include "values.h"

namespace hr::python {
namespace {

using Maker = std::function<std::shared_ptr<void>()>;

// The stable ABI has no checks for these. They are set when the module is loaded.
nb::handle generator_type;
nb::handle coroutine_type;

thread_local FlowCall* current_call = nullptr;

struct CurrentCallScope {
  explicit CurrentCallScope(FlowCall& call) { current_call = &call; }
  ~CurrentCallScope() { current_call = nullptr; }
};

FlowCall& this_call() {
  if (current_call == nullptr)
    throw Error("the header of a message can only be used inside a pipeline function, on its own thread");
  return *current_call;
}

// Passing an input on needs no new message, unless the function may have put a buffer of its own into it.
Message output_of(const FlowCall& call, nb::handle value, Py_ssize_t held) {
  for (const Message& input : call.inputs()) {
    if (object_in(input).is(value) && !is_container(value)) return input;
  }
  return to_message(value, held);
}

void emit(FlowCall& call, const nb::object& result) {
  if (result.is_none()) return;

  if (call.output_count() == 1) {
    Message output = output_of(call, result, 1);
    call.emit_all({&output, 1});
    return;
  }
  if (!PyTuple_Check(result.ptr()) && !PyList_Check(result.ptr())) {
    throw InputError("its node has " + std::to_string(call.output_count()) +
                     " outputs, so the function must give a tuple of as many, but it gave a " +
                     type_name_of(result));
  }
  Messages outputs;
  // The sequence's reference to an item does not count if nobody else has the sequence.
  const Py_ssize_t held = Py_REFCNT(result.ptr()) == 1 ? 1 : 0;
  const bool is_tuple = PyTuple_Check(result.ptr());
  const auto size_of = is_tuple ? PyTuple_Size : PyList_Size;
  const auto item_of = is_tuple ? PyTuple_GetItem : PyList_GetItem;
  for (Py_ssize_t i = 0; i < size_of(result.ptr()); ++i)
    outputs.push_back(output_of(call, item_of(result.ptr(), i), held));
  call.emit_all(outputs);
}

void emit_parts(FlowCall& call, nb::handle generator) {
  using Clock = std::chrono::steady_clock;
  // `yield from` over a built-in iterator never offers the GIL to other threads, and the parts of a request
  // may never have to wait for room.
  constexpr std::chrono::milliseconds kLongestHold(10);
  Clock::time_point release_at = Clock::now() + kLongestHold;
  while (const nb::object part = checked([&] { return PyIter_Next(generator.ptr()); })) {
    emit(call, part);
    collect();
    if (Clock::now() < release_at) continue;
    without_gil([] {});
    release_at = Clock::now() + kLongestHold;
  }
}

void call_python(nb::handle function, FlowCall& call, bool generates) {
  const std::span<const Message> inputs = call.inputs();
  const nb::object arguments = nb::steal(PyTuple_New(std::ssize(inputs)));
  for (size_t i = 0; i < inputs.size(); ++i)
    PyTuple_SetItem(arguments.ptr(), static_cast<Py_ssize_t>(i), from_message(inputs[i]).release().ptr());
  const nb::object result = checked([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (!generates) {
    if (result.type().is(generator_type))
      throw InputError(
          "the function returned a generator, but is not written as one; use `yield from` in it");
    if (result.type().is(coroutine_type))
      throw InputError("the function is async; give the node an ordinary function");
    emit(call, result);
    return;
  }
  emit_parts(call, result);
}

FunctionPp define(const Reference& function, const std::shared_ptr<const Maker>& maker,
                  const std::string& name, bool generates, bool shares, size_t least,
                  std::optional<size_t> most) {
  FunctionPp::Definition definition = {.make_object = maker,
                                       .shares_object = shares,
                                       .generates = generates,
                                       .name = name,
                                       .least_inputs = least,
                                       .most_inputs = most.value_or(SIZE_MAX)};
  // With an object, `function` is the name of its method.
  definition.call = [function, generates](void* object, FlowCall& call) {
    const CurrentCallScope scope(call);
    try {
      const nb::object callable = object == nullptr
                                      ? nb::borrow(function.get())
                                      : nb::getattr(static_cast<PyObject*>(object), function.get());
      call_python(callable, call, generates);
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

// `factory` builds objects and tears them down, and holds them in between, where Python's collector sees
// them.
std::shared_ptr<const Maker> maker_of(const Reference& factory) {
  return std::make_shared<const Maker>([factory] {
    const auto tear_down = [factory](void*) {
      with_gil([&] {
        if (!nb::steal(PyObject_CallMethod(factory.get(), "tear_down", nullptr)))
          PyErr_WriteUnraisable(factory.get());
      });
    };
    std::shared_ptr<void> made;
    with_gil(
        [&] { made = std::shared_ptr<void>(nb::handle(factory.get()).attr("build")().ptr(), tear_down); });
    return made;
  });
}

// Tells Python's collector of a reference that C++ holds. Every Python object through which the C++ side can
// be reached must hold the anchor.
struct Anchor {
  explicit Anchor(nb::handle object) : target(hold(object)) {}
  Anchor(const Anchor&) = delete;
  // The last reference goes with the objects around it, and no later call may come to release that.
  ~Anchor() {
    const auto release = [](void*) {
      collect();
      return 0;
    };
    if (Py_IsInitialized() != 0) Py_AddPendingCall(release, nullptr);
  }

  Reference target;
};

int traverse_anchor(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Anchor>(self)->target.get());
  return 0;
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
  const nb::module_ types = nb::module_::import_("types");
  generator_type = nb::object(types.attr("GeneratorType")).release();
  coroutine_type = nb::object(types.attr("CoroutineType")).release();
  static const PyType_Slot kAnchorSlots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_anchor)}, {}};
  nb::class_<Anchor>(module, "Anchor", nb::type_slots(kAnchorSlots)).def(nb::init<nb::handle>());
  nb::class_<ObjectMaker>(module, "ObjectMaker")
      .def("__init__", [](ObjectMaker* self, const Anchor& factory) {
        new (self) ObjectMaker{maker_of(factory.target)};
      });
  nb::class_<FunctionPp>(module, "FunctionPp")
      .def_static(
          "define",
          [](const Anchor& function, std::optional<ObjectMaker> maker, const std::string& name, size_t least,
             std::optional<size_t> most, bool generates, bool shares) {
            return define(function.target, maker ? maker->make : nullptr, name, generates, shares, least,
                          most);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg("generates"),
          nb::arg("shares_object"))
      .def("with_origin",
           [](const FunctionPp& function, const Anchor& origin) {
             FunctionPp::Definition definition = function.definition();
             definition.origin = Message::of(origin.target);
             return FunctionPp(std::move(definition));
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
