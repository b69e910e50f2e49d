#include "profile/timeline.h"

namespace hr::profile {

static Json details_of_kernel(const Analysis& analysis, const Event& event) {
  const auto& plan = analysis.recording.about<trace::PlanInfo>(event.subject);
  const trace::StepInfo& step = plan.steps[event.index];
  Json details = {{"Model Id", trace::Recording::number_of(plan.model)},
                  {"Task Type", step.kernel},
                  {"Task Id", event.index},
                  {"type", step.type}};
  if (analysis.options.shapes && has_shapes(step)) {
    details["inputs"] = shapes_of(step.inputs);
    details["outputs"] = shapes_of(step.outputs);
    details["flops"] = step.flops;
    details["bytes"] = step.bytes;
  }
  return details;
}

std::optional<Layer> layer_of(const Event& event) {
  switch (event.kind) {
    case Kind::kCounters:
    case Kind::kMember: return std::nullopt;
    case Kind::kRange: return kApplication;
    case Kind::kKernel:
    case Kind::kShare: return kKernels;
    case Kind::kRequest:
    case Kind::kQueueWait: return kQueues;
    case Kind::kTransfer:
    case Kind::kAllReduce: return kCommunication;
    default: return kCalls;
  }
}

const char* category_of(const Analysis& analysis, const Event& event) {
  switch (event.kind) {
    case Kind::kKernel: return is_first_run_of_plan(event) ? "warm-up" : "kernel";
    case Kind::kShare: return "kernel";
    case Kind::kCompile:
    case Kind::kCacheLookup: return "compile";
    case Kind::kRun: return "model";
    case Kind::kNodeCall: return analysis.flow_info(event).nodes[event.index].is_model ? "model" : "function";
    case Kind::kSource: return "function";
    case Kind::kQueueWait:
    case Kind::kBlocked: return "queue";
    case Kind::kRequest:
    case Kind::kCoding:
    case Kind::kTransfer:
    case Kind::kAllReduce: return "transfer";
    case Kind::kRange: return "range";
    default: return "api";
  }
}

Json details_of(const Analysis& analysis, const Event& event) {
  Json details = Json::object();
  if (message_of(event) != 0) details["message"] = message_of(event);
  switch (event.kind) {
    case Kind::kKernel: return details_of_kernel(analysis, event);
    case Kind::kLaunch:
    case Kind::kStreamTask: return {{"Stream Id", event.index}, {"Task Id", stream_task_id(event)}};
    case Kind::kTransfer: return {{"first message", event.a}, {"messages", event.b}, {"bytes", event.c}};
    case Kind::kAllReduce: return {{"bucket", event.index}, {"ranks", event.b}, {"bytes", event.c}};
    case Kind::kRequest: details["status"] = http_status(event); break;
    case Kind::kNodeCall:
      if (batch_size(event) > 1) details["batch"] = batch_size(event);
      break;
    case Kind::kRun:
    case Kind::kCall:
      if (event.subject != 0) details["model"] = analysis.model_name(event.subject);
      break;
    case Kind::kCompile:
    case Kind::kCacheLookup:
      details["model"] = analysis.model_name(compiled_model(event));
      details["shapes"] = analysis.recording.about<std::string>(event.subject);
      if (event.kind == Kind::kCacheLookup) details["cache"] = is_cache_hit(event) ? "hit" : "miss";
      break;
    default: break;
  }
  return details;
}

}  // namespace hr::profile
