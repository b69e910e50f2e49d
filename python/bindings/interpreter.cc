#include "interpreter.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "base/thread_id.h"

namespace hr::python {
namespace {

// Keeps a foreign thread's state between calls: making one is slow, and threading.local lives in it.
class ThreadState {
 public:
  ThreadState() {
    parking_at_exit([] { PyGILState_Ensure(); });
    state_ = PyEval_SaveThread();
  }
  ~ThreadState() {
    if (Py_IsInitialized() == 0) return;
    parking_at_exit([&] {
      PyEval_RestoreThread(state_);
      // Before 3.12.4, a destructor that asks for the GIL would delete the state in the middle of the
      // release.
      constexpr unsigned long kFirstSafeVersion = 0x030C0400;
      if (Py_Version < kFirstSafeVersion) PyThreadState_Clear(state_);
      PyGILState_Release(PyGILState_UNLOCKED);
    });
  }

 private:
  PyThreadState* state_;
};

// The references that `collect` has yet to drop. It is a lock-free stack, so it works in a forked child too.
struct Garbage {
  PyObject* object;
  Garbage* next;
};
std::atomic<Garbage*> garbage = nullptr;

bool holds_gil() {
#ifdef Py_LIMITED_API
  // The stable ABI lacks the direct question. Since 3.12, a thread without the GIL has no current state.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

bool is_main_thread() { return this_thread_id() == getpid(); }

// The type and the message. It never raises, whatever the exception's `__str__` does.
std::string describe(nb::handle error) {
  std::string type = nb::type_name(error.type()).c_str();
  const nb::object text = nb::steal(PyObject_Str(error.ptr()));
  const nb::object bytes =
      nb::steal(text ? PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace") : nullptr);
  if (!bytes) PyErr_Clear();
  if (!bytes || nb::len(bytes) == 0) return type;
  // Headrace's own messages are whole without their type.
  const std::string message = PyBytes_AsString(bytes.ptr());
  return type == "headrace.errors.InputError" ? message : type + ": " + message;
}

void check_signals() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kInterval(90);
  static thread_local Clock::time_point next_check;
  const Clock::time_point now = Clock::now();
  if (now < next_check) return;
  next_check = now + kInterval;
  // Only the main thread runs signal handlers, so only it need wait for the GIL.
  if (!is_main_thread()) return;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace

void sleep_for_ever() {
  while (true) pause();
}

void without_gil(const InterruptScope::Action& action) {
  if (!holds_gil()) {
    action();
    return;
  }
  PyThreadState* state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    action();
  } catch (...) {
    error = std::current_exception();
  }
  parking_at_exit([&] { PyEval_RestoreThread(state); });
  if (error) std::rethrow_exception(error);
}

void with_gil(const InterruptScope::Action& action) {
  if (Py_IsInitialized() == 0 && !is_main_thread()) sleep_for_ever();
  if (PyGILState_GetThisThreadState() == nullptr) {
    static thread_local const ThreadState kept;
  }
  PyGILState_STATE state = PyGILState_LOCKED;
  std::exception_ptr failure;
  parking_at_exit([&] {
    state = PyGILState_Ensure();
    try {
      action();
    } catch (const nb::python_error& error) {
      failure = error.matches(PyExc_Exception) ? std::make_exception_ptr(PythonError(error))
                                               : std::make_exception_ptr(PythonInterruption(error));
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  });
  PyGILState_Release(state);
  if (failure) std::rethrow_exception(failure);
}

void release_later(PyObject* object) {
  auto* entry = new Garbage{object, garbage.load(std::memory_order_relaxed)};
  while (!garbage.compare_exchange_weak(entry->next, entry)) {
  }
}

Reference hold(nb::handle object) { return {object.inc_ref().ptr(), release_later}; }

void collect() {
  while (garbage.load(std::memory_order_relaxed) != nullptr) {
    Garbage* next = garbage.exchange(nullptr);
    while (next != nullptr) {
      const std::unique_ptr<Garbage> done(next);
      next = done->next;
      parking_at_exit([&] { Py_DECREF(done->object); });
    }
  }
}

PythonError::PythonError(nb::handle exception)
    : std::runtime_error(describe(exception)), value_(hold(exception)) {}

Blocking::Blocking() : scope_(check_signals, without_gil) {}

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_((std::string("headrace.") + module).c_str()).attr(name);
}

nb::str to_str(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string contents_of_bytes(nb::handle bytes) {
  return {PyBytes_AsString(bytes.ptr()), static_cast<size_t>(PyBytes_Size(bytes.ptr()))};
}

std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace hr::python
