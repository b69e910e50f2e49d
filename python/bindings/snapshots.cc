// Arrays and the built-in containers are the usual cases, and are dealt with here. `headrace._flow.snapshots`
// knows the other types.
#include "snapshots.h"

#include <algorithm>
#include <unordered_map>

#include "values.h"

namespace hr::python {
namespace {

bool is_immutable(PyObject* value) {
  return value == Py_None || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
         PyUnicode_CheckExact(value) || PyBytes_CheckExact(value) || PyBool_Check(value);
}

bool is_built_in_container(PyObject* value) {
  return PyList_CheckExact(value) || PyTuple_CheckExact(value) || PyDict_CheckExact(value);
}

// Whether no other reference can write the array's memory.
bool is_unshared(nb::handle array, Py_ssize_t held) {
  nb::object link = nb::borrow(array);
  Py_ssize_t known_references = held + 1;
  while (is_array(link)) {
    const bool is_shared = Py_REFCNT(link.ptr()) > known_references;
    if (is_shared && nb::cast<bool>(link.attr("flags").attr("writeable"))) return false;
    link = link.attr("base");
    // A base is held by its view, and by `link`.
    known_references = 2;
  }
  return link.is_none() || PyBytes_Check(link.ptr()) ||
         nb::cast<bool>(from_package("_base.arrays", "is_own_memory")(link));
}

// A function for a buffer, a pair of functions for a container, or None for what is shared.
nb::object copier_of(nb::handle value) {
  static const nb::handle kCopierOf = nb::object(from_package("_flow.snapshots", "copier_of")).release();
  // Before Python 3.12, only C can tell.
  PyObject* const is_buffer = PyObject_CheckBuffer(value.ptr()) != 0 ? Py_True : Py_False;
  return checked(
      [&] { return PyObject_CallFunctionObjArgs(kCopierOf.ptr(), value.type().ptr(), is_buffer, nullptr); });
}

struct RecursionGuard {
  RecursionGuard() {
    if (Py_EnterRecursiveCall(" while a message was copied") != 0) throw nb::python_error();
  }
  ~RecursionGuard() { Py_LeaveRecursiveCall(); }
};

class Snapshot {
 public:
  nb::object of(nb::handle value, Py_ssize_t held) {
    if (is_immutable(value.ptr())) return nb::borrow(value);
    if (is_array(value) && !nb::cast<bool>(value.attr("dtype").attr("hasobject"))) {
      nb::object array = is_unshared(value, held) ? nb::borrow(value) : value.attr("copy")();
      array.attr("setflags")(/*write=*/false);
      return array;
    }
    if (const auto found = copies_.find(value.ptr()); found != copies_.end()) return found->second.copy;
    const RecursionGuard guard;
    // A member of what only the caller holds is held by that, and by its copy.
    const Py_ssize_t members_held = Py_REFCNT(value.ptr()) <= held ? 2 : 0;
    if (PyList_CheckExact(value.ptr())) return of_list(value, members_held);
    if (PyTuple_CheckExact(value.ptr())) return of_tuple(value, members_held);
    if (PyDict_CheckExact(value.ptr())) return of_dict(value, members_held);
    return of_other(value);
  }

 private:
  struct Copied {
    /// Kept, so that no other object takes its address.
    nb::object original;
    nb::object copy;
  };

  // Before the members are copied, since they may lead back to it.
  nb::object note(nb::handle original, nb::object copy) {
    copies_.emplace(original.ptr(), Copied{nb::borrow(original), copy});
    return copy;
  }

  void replace_items(nb::handle list, Py_ssize_t held) {
    for (Py_ssize_t i = 0; i < PyList_Size(list.ptr()); ++i) {
      PyObject* item = PyList_GetItem(list.ptr(), i);
      if (!is_immutable(item)) PyList_SetItem(list.ptr(), i, of(item, held).release().ptr());
    }
  }

  nb::object of_list(nb::handle value, Py_ssize_t held) {
    nb::object copy = note(value, checked([&] { return PySequence_List(value.ptr()); }));
    replace_items(copy, held);
    return copy;
  }

  nb::object of_tuple(nb::handle value, Py_ssize_t held) {
    Py_ssize_t immutable = 0;
    const Py_ssize_t size = PyTuple_Size(value.ptr());
    while (immutable < size && is_immutable(PyTuple_GetItem(value.ptr(), immutable))) ++immutable;
    if (immutable == size) return nb::borrow(value);
    const nb::object items = checked([&] { return PySequence_List(value.ptr()); });
    replace_items(items, held);
    return note(value, checked([&] { return PyList_AsTuple(items.ptr()); }));
  }

  nb::object of_dict(nb::handle value, Py_ssize_t held) {
    nb::object copy = note(value, checked([&] { return PyDict_Copy(value.ptr()); }));
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(copy.ptr(), &position, &key, &item) != 0;) {
      if (!is_immutable(item) && PyDict_SetItem(copy.ptr(), key, of(item, held).ptr()) != 0)
        throw nb::python_error();
    }
    return copy;
  }

  nb::object of_other(nb::handle value) {
    const nb::object copier = copier_of(value);
    if (copier.is_none()) return nb::borrow(value);
    const auto call = [](nb::handle function, nb::handle first, nb::handle second = {}) {
      return checked(
          [&] { return PyObject_CallFunctionObjArgs(function.ptr(), first.ptr(), second.ptr(), nullptr); });
    };
    if (!PyTuple_Check(copier.ptr())) return note(value, call(copier, value));
    const nb::object copy_member =
        nb::cpp_function([this](nb::handle member) { return of(member, 0); }, nb::arg().none());
    const nb::object shell = call(nb::object(copier[0]), value);
    if (!shell.is(value)) note(value, shell);
    return note(value, call(nb::object(copier[1]), shell, copy_member));
  }

  std::unordered_map<PyObject*, Copied> copies_;
};

}  // namespace

nb::object snapshot(nb::handle value, Py_ssize_t held) { return Snapshot().of(value, held); }

bool is_container(nb::handle value) {
  if (is_immutable(value.ptr()) || is_array(value)) return false;
  return is_built_in_container(value.ptr()) || PyTuple_Check(copier_of(value).ptr());
}

}  // namespace hr::python
