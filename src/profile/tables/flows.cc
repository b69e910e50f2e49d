// The tables about flows' nodes and queues.
#include <cmath>

#include "base/text.h"
#include "profile/tables/tables.h"

namespace hr::profile {
namespace {

void add_function_calls(CsvWriter& table, const Analysis& analysis, const std::string& name,
                        const std::vector<NodeCall>& calls) {
  for (size_t i = 0; i < calls.size(); ++i) {
    const NodeCall& call = calls[i];
    const std::optional<Time> copying = copying_time(*call.event);
    const double ready = analysis.at(call.ready);
    const double start = analysis.at(call.event->start);
    const double end = analysis.at(call.event->end);
    table.add_row({start, name, microseconds(call.busy - copying.value_or(0)),
                   copying ? microseconds(*copying) : NAN, microseconds(call.busy), start - ready,
                   end - ready, call.lane, i + 1});
  }
}

std::string writer_of_queue(const trace::FlowInfo& flow, size_t queue) {
  const int writer = flow.queues[queue].writer;
  return writer < 0 ? "feed" : flow.nodes[writer].name;
}

std::string reader_of_queue(const trace::FlowInfo& flow, size_t queue) {
  const int reader = flow.queues[queue].reader;
  return reader < 0 ? "fetch" : flow.nodes[reader].name;
}

}  // namespace

void write_aicpu(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("aicpu", ".csv"), kDeviceRows,
                  "Timestamp(us),Node,Compute_time(us),Memcpy_time(us),Task_time(us),"
                  "Dispatch_time(us),Total_time(us),Stream ID,Task ID");
  for (const auto& [subject, flow] : analysis.flows) {
    for (size_t i = 0; i < flow.nodes.size(); ++i) {
      const trace::FlowInfo::Node& info = flow.info->nodes[i];
      if (info.is_function) add_function_calls(table, analysis, info.name, flow.nodes[i].calls);
    }
  }
  table.commit();
}

void write_flow_node(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("flow_node", ".csv"), kHostRows,
                  "Flow ID,Node,Task,Replicas,Calls,Messages,Load(%),Total Time(us),"
                  "Compile Time(us),Avg(us),P50(us),P90(us),P99(us),Max(us)");
  for (const auto& [subject, flow] : analysis.flows) {
    for (size_t i = 0; i < flow.nodes.size(); ++i) {
      const trace::FlowInfo::Node& info = flow.info->nodes[i];
      if (!info.is_function && !info.is_model) continue;
      const FlowProfile::Node& node = flow.nodes[i];
      const Durations& busy = node.busy;
      table.add_row({id_of(subject), info.name, info.task, info.replicas, busy.count(), node.messages,
                     100 * node.load, microseconds(busy.total()), microseconds(node.compiling), busy.mean(),
                     busy.percentile(50), busy.percentile(90), busy.percentile(99), busy.percentile(100)});
    }
  }
  table.commit();
}

void write_communication_statistic(const Analysis& analysis, const ProfileFiles& files) {
  Time whole = 0;
  for (const auto& [name, times] : analysis.transfers) whole += times.total();
  for (const auto& [subject, flow] : analysis.flows) {
    for (const FlowProfile::Queue& queue : flow.queues) whole += queue.waits.total();
  }
  CsvWriter table(files.path_of("communication_statistic", ".csv"), kDeviceRows,
                  join("OP Type,", kStatisticsColumns));
  for (const auto& [name, times] : analysis.transfers) {
    table.add_row({name});
    add_statistics(table, times, whole);
  }
  for (const auto& [subject, flow] : analysis.flows) {
    for (size_t i = 0; i < flow.queues.size(); ++i) {
      table.add_row({join(writer_of_queue(*flow.info, i), " -> ", reader_of_queue(*flow.info, i))});
      add_statistics(table, flow.queues[i].waits, whole);
    }
  }
  table.commit();
}

void write_flow_queue(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("flow_queue", ".csv"), kHostRows,
                  "Flow ID,Queue,From,To,Capacity,High Water,Messages,Avg Wait(us),"
                  "P50 Wait(us),P90 Wait(us),P99 Wait(us),Max Wait(us)");
  for (const auto& [subject, flow] : analysis.flows) {
    for (size_t i = 0; i < flow.queues.size(); ++i) {
      const trace::FlowInfo::Queue& info = flow.info->queues[i];
      const Durations& waits = flow.queues[i].waits;
      table.add_row({id_of(subject), info.name, writer_of_queue(*flow.info, i),
                     reader_of_queue(*flow.info, i), info.capacity, flow.queues[i].high_water, waits.count(),
                     waits.mean(), waits.percentile(50), waits.percentile(90), waits.percentile(99),
                     waits.percentile(100)});
    }
  }
  table.commit();
}

}  // namespace hr::profile
