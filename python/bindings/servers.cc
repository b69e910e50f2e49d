// The server. The package has checked every argument's type, and keeps the flows alive.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "command.h"
#include "flow_holder.h"
#include "module.h"
#include "serve/server.h"
#include "values.h"

namespace hr::python {
namespace {

struct HeldServer {
  std::unique_ptr<serve::Server> server;
};

serve::Entry to_entry(nb::handle name, nb::handle source) {
  if (nb::isinstance<Model>(source)) return {to_bytes(name), nb::cast<Model>(source)};
  if (nb::isinstance<LanguageModel>(source)) return {to_bytes(name), nb::cast<LanguageModel>(source)};
  if (nb::isinstance<Flow>(source)) return {to_bytes(name), &*nb::cast<Flow&>(source)};
  return {to_bytes(name), to_bytes(source)};
}

serve::Settings to_settings(const nb::dict& given) {
  const auto read = [&]<class T>(const char* name, T& field) { field = nb::cast<T>(given[name]); };
  serve::Settings settings;
  read("host", settings.host);
  read("port", settings.port);
  read("grpc_port", settings.grpc_port);
  read("api_key", settings.api_key);
  read("allowed_hosts", settings.allowed_hosts);
  read("max_request_bytes", settings.max_request_bytes);
  read("max_queue", settings.max_queue);
  read("client_timeout", settings.client_timeout);
  return settings;
}

HeldServer open_server(const nb::list& named_sources, const nb::dict& given) {
  std::vector<serve::Entry> entries;
  for (const nb::handle pair : named_sources) entries.push_back(to_entry(pair[0], pair[1]));
  return released([&, settings = to_settings(given), host = python_host()] {
    HeldServer held = {serve::make_server(entries, settings, host)};
    held.server->start();
    return held;
  });
}

}  // namespace

void bind_servers(nb::module_& module) {
  nb::class_<HeldServer>(module, "Server")
      .def_static("open", open_server)
      .def("url", [](const HeldServer& held) { return held.server->url(); })
      .def("grpc_address", [](const HeldServer& held) { return held.server->grpc_address(); })
      .def("stop", [](const HeldServer& held) { released([&] { held.server->stop(); }); })
      .def("cancel", [](const HeldServer& held) { held.server->cancel(); });
}

}  // namespace hr::python
