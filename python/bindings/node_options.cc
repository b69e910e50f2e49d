#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "node_options.h"
#include "values.h"

namespace hr::python {
namespace {

using namespace nb::literals;
using Number = std::optional<double>;

Window to_window(nb::handle window) {
  if (window.is_none()) return {};
  const auto optional = [&](const char* name) { return nb::cast<std::optional<int64_t>>(window.attr(name)); };
  if (nb::hasattr(window, "span")) return TimeBatch{optional("span"), optional("axis")};
  return CountBatch{*optional("size"), optional("stride"), nb::cast<Number>(window.attr("timeout_ms")),
                    nb::cast<bool>(window.attr("pad"))};
}

nb::object from_batch(const std::optional<Batch>& batch) {
  if (!batch) return nb::none();
  const nb::object type = from_package("_flow.nodes", "Batch");
  return type(batch->max_size, "timeout_ms"_a = batch->timeout_ms, "pad"_a = batch->pad);
}

}  // namespace

NodeOptions to_node_options(const nb::dict& given) {
  NodeOptions options = {
      .name = to_bytes(given["name"]),
      .outputs = nb::cast<std::optional<size_t>>(given["outputs"]),
      .window = to_window(given["window"]),
      .gather = nb::cast<bool>(given["gather"]),
      .replicas = nb::cast<int>(given["replicas"]),
      .queue_depth = nb::cast<std::optional<int64_t>>(given["queue_depth"]),
      .overflow = nb::cast<bool>(given["drops"]) ? Overflow::kDropOldest : Overflow::kBlock,
      .place = static_cast<Where>(nb::cast<int>(given["place"])),
      .retries = nb::cast<std::optional<int>>(given["retries"]),
      .resources = nb::cast<std::map<std::string, double>>(given["resources"])};
  for (const nb::handle window : nb::object(given["input_windows"]))
    options.input_windows.push_back(to_window(window));
  if (const nb::object batch = given["batch"]; !batch.is_none()) {
    options.batch = Batch{nb::cast<int64_t>(batch.attr("max_size")),
                          nb::cast<double>(batch.attr("timeout_ms")), nb::cast<Number>(batch.attr("pad"))};
  }
  return options;
}

// Windows are left out: they stay in the parent, so no worker has one.
nb::dict from_node_options(const NodeOptions& options) {
  nb::dict all;
  all["name"] = to_str(options.name);
  all["outputs"] = options.outputs;
  all["gather"] = options.gather;
  all["window"] = nb::none();
  all["input_windows"] = nb::list();
  all["replicas"] = options.replicas;
  all["queue_depth"] = options.queue_depth;
  all["drops"] = options.overflow == Overflow::kDropOldest;
  all["place"] = static_cast<int>(options.place);
  all["retries"] = options.retries;
  all["resources"] = options.resources;
  all["batch"] = from_batch(options.batch);
  return all;
}

}  // namespace hr::python
