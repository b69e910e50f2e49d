// The tables about calls of the API and runs of models.
#include <cmath>
#include <map>
#include <utility>

#include "profile/tables/tables.h"

namespace hr::profile {
namespace {

bool is_about_streams(std::string_view call) { return call.starts_with("Stream") || call.starts_with("acl"); }

// The column `Level`, or null if the event is not a call.
const char* level_of(const Event& event) {
  switch (event.kind) {
    case Kind::kCall: return is_about_streams(event.name) ? "Runtime" : "Model";
    case Kind::kRun:
    case Kind::kCompile:
    case Kind::kCacheLookup: return "Model";
    case Kind::kStreamTask: return "Runtime";
    case Kind::kRequest:
    case Kind::kCoding:
    case Kind::kTransfer:
    case Kind::kAllReduce:
    case Kind::kFeed:
    case Kind::kFetch: return "Communication";
    case Kind::kNodeCall: return "Node";
    case Kind::kRange: return "Application";
    default: return nullptr;
  }
}

// NaN if `fp_point` names a node that the run does not have.
double forward_start_of(const Analysis& analysis, const ModelRun& run) {
  const bool starts_with_run = !run.forward_start && analysis.options.fp_point.empty();
  return starts_with_run ? analysis.at(run.event->start) : analysis.at(run.forward_start);
}

// `previous_end` is NaN for a model's first run. NaN carries through the arithmetic, and is written as N/A.
void add_step_row(CsvWriter& table, const Analysis& analysis, const ModelRun& run, double previous_end) {
  const double start = forward_start_of(analysis, run);
  const double backward_end = analysis.at(run.backward_end);
  const double end = analysis.at(run.event->end);
  const double wait_for_data = start >= previous_end ? start - previous_end : NAN;
  table.add_row({run.iteration, start, backward_end, end, microseconds(run.event->duration()),
                 backward_end - start, end - backward_end, wait_for_data, id_of(run.event->subject)});
  if (const std::optional<ModelRun::Interval>& all_reduces = run.all_reduces) {
    table.add_cells({analysis.at(all_reduces->start), microseconds(all_reduces->end - all_reduces->start)});
  } else {
    table.add_not_measured(2);
  }
  table.add_cells({microseconds(run.in_kernels - run.in_backward - run.in_updates)});
  if (run.in_backward > 0) {
    table.add_cells({microseconds(run.in_backward), microseconds(run.in_updates)});
  } else {
    table.add_not_measured(2);
  }
}

}  // namespace

void write_api_statistic(const Analysis& analysis, const ProfileFiles& files) {
  std::map<std::pair<std::string, std::string>, Durations> by_level_and_name;
  for (const trace::Lane& lane : analysis.recording.lanes) {
    for (const Event& event : lane.events) {
      const char* level = level_of(event);
      if (level != nullptr) by_level_and_name[{level, analysis.name_of(event)}].add(event.duration());
    }
  }
  CsvWriter table(files.path_of("api_statistic", ".csv"), kHostRows,
                  "Level,API Name,Time(us),Count,Avg(us),Min(us),Max(us),Variance");
  for (const auto& [key, times] : by_level_and_name) {
    table.add_row({key.first, key.second, microseconds(times.total()), times.count(), times.mean(),
                   times.percentile(0), times.percentile(100), times.variance()});
  }
  table.commit();
}

void write_step_trace(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("step_trace", ".csv"), kDeviceRows,
                  "Iteration ID,FP Start(us),BP End(us),Iteration End(us),"
                  "Iteration Time(us),FP to BP Time(us),Iteration Refresh(us),"
                  "Data Aug Bound(us),Model ID,Reduce Start(us),Reduce Duration(us),"
                  "Forward(us),Backward(us),Update(us)");
  for (const auto& [subject, model] : analysis.models) {
    double previous_end = NAN;
    for (const ModelRun& run : model.runs) {
      add_step_row(table, analysis, run, previous_end);
      previous_end = analysis.at(run.event->end);
    }
  }
  table.commit();
}

}  // namespace hr::profile
