#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "command.h"
#include "errors.h"
#include "flow/embedding.h"
#include "flow_holder.h"
#include "functions.h"
#include "module.h"
#include "node_options.h"
#include "values.h"

namespace hr::python {
namespace {

using Seconds = std::optional<double>;

nb::object from_result(const std::optional<Result>& result) {
  if (!result) return nb::none();
  nb::list values;
  nb::object error = result->error ? to_exception(std::make_exception_ptr(*result->error)) : nb::none();
  try {
    for (size_t i = 0; !result->error && i < result->values().size(); ++i)
      values.append(from_message(result->values()[i]));
  } catch (const InputError&) {
    error = to_exception(std::make_exception_ptr(NodeError("output", result->id, std::current_exception())));
  }
  return nb::make_tuple(result->id, values, error, result->skipped, result->ids, result->path,
                        from_header(result->header));
}

Messages to_messages(const nb::tuple& values) {
  Messages messages;
  for (const nb::handle value : values) messages.push_back(to_message(value, 0));
  return messages;
}

std::optional<Header> to_optional_header(const std::optional<nb::tuple>& fields) {
  return fields ? std::optional(to_header(*fields)) : std::nullopt;
}

nb::dict from_flow_stats(const FlowStats& stats) {
  nb::dict nodes;
  nb::dict queues;
  for (const auto& [name, node] : stats.nodes)
    nodes[to_str(name)] =
        nb::make_tuple(node.processed, node.failed, node.skipped, node.busy_s, to_str(node.cache));
  for (const auto& [name, queue] : stats.queues)
    queues[to_str(name)] = nb::make_tuple(queue.depth, queue.high_water, queue.dropped, queue.wait_s);
  nb::dict all;
  all["nodes"] = nodes;
  all["queues"] = queues;
  return all;
}

// A descriptor that an event loop can watch, and that becomes readable when the flow has news.
class Waker {
 public:
  Waker() {
    const std::shared_ptr<const int> owned(new int(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
                                           [](const int* fd) {
                                             close(*fd);
                                             delete fd;
                                           });
    if (*owned < 0) throw FileError("cannot make a descriptor to wait on", {errno, std::generic_category()});
    descriptor_ = *owned;
    wake_ = std::make_shared<const std::function<void()>>([owned] { eventfd_write(*owned, 1); });
  }
  int descriptor() const { return descriptor_; }
  void arm(FlowGraph& flow) const {
    eventfd_t ignored = 0;
    eventfd_read(descriptor_, &ignored);
    flow.notify_once(wake_);
  }

 private:
  int descriptor_;
  std::shared_ptr<const std::function<void()>> wake_;
};

class Mapping {
 public:
  explicit Mapping(FlowGraph::Mapping mapping) : mapping_(std::move(mapping)) {}
  nb::object next() {
    const Blocking blocking;
    return from_result(mapping_.next());
  }

 private:
  FlowGraph::Mapping mapping_;
};

int64_t feed(const Flow& flow, std::optional<size_t> port, const nb::tuple& values, Seconds timeout,
             const std::optional<nb::tuple>& header) {
  const Blocking blocking;
  const FeedOptions options = {to_timeout(timeout), to_optional_header(header)};
  return port ? flow->input(*port).feed(to_messages(values).at(0), options)
              : flow->feed(to_messages(values), options);
}

nb::object fetch(const Flow& flow, std::optional<size_t> port, Seconds timeout) {
  const Blocking blocking;
  return from_result(port ? flow->output(*port).fetch(to_timeout(timeout))
                          : flow->fetch(to_timeout(timeout)));
}

ResultFuture submit(const Flow& flow, const nb::tuple& values, Seconds timeout,
                    const std::optional<nb::tuple>& header, bool blocks, nb::handle on_done) {
  const Blocking blocking;
  SubmitOptions options = {
      .timeout = to_timeout(timeout), .header = to_optional_header(header), .blocks = blocks};
  options.on_done = [callback = hold(on_done)](ResultFuture future) mutable {
    with_gil([&] {
      const nb::object request = nb::cast(std::move(future));
      checked([&] { return PyObject_CallFunctionObjArgs(callback.get(), request.ptr(), nullptr); });
      callback = nullptr;
      collect();
    });
  };
  return flow->submit(to_messages(values), std::move(options));
}

nb::list take_rows(const ResultFuture& future) {
  const Blocking blocking;
  nb::list rows;
  for (Result& result : future.get()) rows.append(from_result(std::move(result)));
  return rows;
}

bool cancel_request(const ResultFuture& future) {
  const Blocking blocking;
  return future.cancel();
}

void start_flow(const Flow& flow) {
  const Blocking blocking;
  flow->start();
}

void close_flow(const Flow& flow, std::optional<size_t> port) {
  const Blocking blocking;
  if (port) {
    flow->input(*port).close();
  } else {
    flow->close();
  }
}

int64_t cancel_flow(const Flow& flow) {
  const Blocking blocking;
  return flow->cancel();
}

bool join_flow(const Flow& flow, Seconds timeout) {
  const Blocking blocking;
  return flow->join(to_timeout(timeout));
}

// `items` is an iterator of tuples. Unless `launch` is None, it gets a function to call on the thread that is
// to read them.
Mapping map(const Flow& flow, nb::handle items, nb::handle launch) {
  hr::flow::ItemSource source = {.may_block = !launch.is_none()};
  source.next = [items = hold(items)] {
    std::optional<Messages> next;
    with_gil([&] {
      if (const nb::object item = checked([&] { return PyIter_Next(items.get()); }))
        next = to_messages(nb::cast<nb::tuple>(item));
      collect();
    });
    return next;
  };
  source.launch = [launch = hold(launch)](std::function<void()> read) {
    const nb::handle start = launch.get();
    start(nb::cpp_function([read = std::move(read)] { without_gil(read); }));
  };
  source.around_calls = [](const InterruptScope::Action& calls) {
    with_gil([&] {
      calls();
      collect();
    });
  };
  return Mapping(hr::flow::map_source(*flow, std::move(source)));
}

void bind_wiring(nb::module_& module) {
  nb::class_<FlowOperator>(module, "FlowOperator")
      .def("size", &FlowOperator::size)
      .def("output", &FlowOperator::operator[]);
  nb::class_<FlowData, FlowOperator>(module, "FlowData").def(nb::init<std::string>());
  nb::class_<FlowNode, FlowOperator>(module, "FlowNode")
      .def_static("of_function",
                  [](const FunctionPp& function, const nb::dict& options) {
                    return FlowNode(function, to_node_options(options));
                  })
      .def_static("of_model",
                  [](const Model& model, const nb::dict& options) {
                    return FlowNode(model, to_node_options(options));
                  })
      .def_static("of_flow",
                  [](const Flow& nested, const nb::dict& options) {
                    return FlowNode(*nested, to_node_options(options));
                  })
      .def("wire", &FlowNode::wire);
}

}  // namespace

void bind_flows(nb::module_& module) {
  bind_wiring(module);
  nb::class_<Mapping>(module, "Mapping").def("next", &Mapping::next);
  nb::class_<ResultFuture>(module, "Request").def("take_rows", take_rows).def("cancel", cancel_request);
  module.def("await_dropped_flows", await_dropped_flows);
  nb::class_<Flow>(module, "FlowGraph", nb::is_weak_referenceable(), nb::type_slots(Flow::slots()))
      .def_static(
          "build",
          [](const std::vector<FlowOperator>& outputs, std::vector<FlowData> inputs, int64_t queue_depth,
             const std::filesystem::path& cache_dir, const std::optional<std::string>& key) {
            return Flow(FlowGraph(outputs, {std::move(inputs), queue_depth, cache_dir, key}));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def_static(
          "load",
          [](const std::filesystem::path& path, const std::filesystem::path& cache_dir,
             const std::optional<std::string>& key) {
            return Flow(FlowGraph::load(path, load_python_function, cache_dir, key));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("keep", &Flow::keep)
      .def("finish", [](const Flow& flow) { released([&] { hr::flow::finish(*flow); }); })
      .def("wind_down", [](const Flow& flow) { released([&] { wind_down(*flow); }); })
      .def("await_answers", [](const Flow& flow) { released([&] { await_answers(*flow); }); })
      .def("show_results", &Flow::show_results)
      .def("hide_results", &Flow::hide_results)
      .def("input_count", [](const Flow& flow) { return flow->input_count(); })
      .def("output_count", [](const Flow& flow) { return flow->output_count(); })
      .def("start", start_flow)
      .def("feed", feed, nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("fetch", fetch, nb::arg().none(), nb::arg().none())
      .def("map", map, nb::arg(), nb::arg().none())
      .def("submit", submit, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg())
      .def("close", close_flow, nb::arg().none())
      .def("cancel", cancel_flow)
      .def("join", join_flow, nb::arg().none())
      .def("stats", [](const Flow& flow) { return from_flow_stats(flow->stats()); });
  nb::class_<Waker>(module, "Waker")
      .def(nb::init<>())
      .def("fileno", &Waker::descriptor)
      .def("arm", [](const Waker& waker, const Flow& flow) { waker.arm(*flow); });
}

}  // namespace hr::python
