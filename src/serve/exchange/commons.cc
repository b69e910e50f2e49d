#include "serve/exchange/commons.h"

#include <algorithm>
#include <utility>

#include "serve/exchange/limits.h"

namespace hr::serve {

FlowGraph make_task_flow(const std::string& name, int replicas) {
  const FunctionPp call_task([](FlowCall& call) { call.input(0).as<Mailbox::Task>()(); });
  FlowGraph flow({FlowNode(call_task, {.name = name, .replicas = replicas})(FlowData("requests"))});
  flow.start();
  return flow;
}

Commons::Commons(const Settings& settings, Host host, Mailbox::Task wake)
    : settings(settings),
      host(std::move(host)),
      budget{std::max<size_t>(kMinBudgetBytes, 8 * settings.max_request_bytes)},
      mailbox(std::move(wake)),
      coders(make_task_flow("large bodies", /*replicas=*/2)) {}

}  // namespace hr::serve
