// The CSV tables. docs/profiling.md says what their columns mean.
#include <unistd.h>

#include "profile/csv.h"
#include "profile/outputs.h"

namespace hr::profile {
namespace {

using Operands = std::vector<trace::StepInfo::Operand>;
constexpr std::string_view kDevice = "0", kHost = "host";
constexpr std::string_view kSpread = "Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us),Ratio(%)";

uint32_t id_of(trace::Subject model) { return trace::Recording::number_of(model); }

void add_spread(Csv& table, const Durations& times, Time whole) {
  table.more(times.count(), microseconds(times.total()), times.percentile(0), times.mean(),
             times.percentile(100), 100 * share(times.total(), whole));
}

void add_operands(Csv& table, const Operands& operands, bool is_known) {
  if (!is_known) return void(table.not_measured(3));
  std::vector<std::string> types, formats;
  for (const trace::StepInfo::Operand& operand : operands)
    types.emplace_back(name_of(operand.dtype)), formats.emplace_back(operand.format);
  table.more(shapes_of(operands), joined(types), joined(formats));
}

void add_metrics(Csv& table, const Analysis& analysis, const KernelRun& run) {
  const trace::StepInfo& step = *run.step;
  const Options& options = analysis.options;
  const double nanoseconds = step.outputs.empty() ? NAN : static_cast<double>(run.event->duration());
  const int64_t written = step.outputs.empty() ? 0 : step.outputs[0].bytes;
  if (options.arithmetic)
    step.outputs.empty()
        ? table.not_measured(8)
        : table.not_measured(6).more(step.is_product ? step.flops : 0, step.is_product ? 0 : step.flops);
  if (options.pipe)
    table.not_measured(14).more(step.is_product ? 1e11 * static_cast<double>(step.flops) / nanoseconds /
                                                      analysis.peak_for(run).flops_per_second
                                                : NAN);
  if (options.memory)
    table.not_measured(4).more(static_cast<double>(step.bytes - written) / nanoseconds,
                               static_cast<double>(written) / nanoseconds);
}

void write_op_summary(const Analysis& analysis, const Files& files) {
  const Options& options = analysis.options;
  Csv table(files("op_summary", ".csv"), kDevice,
            join("Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,"
                 "Task Start Time(us),Task Duration(us),Task Wait Time(us),Block Num,"
                 "Mix Block Num,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,"
                 "Output Shapes,Output Data Types,Output Formats,Context ID,"
                 "aicore_time(us),total_cycles,aiv_time(us)",
                 options.arithmetic ? ",mac_fp16_ratio,mac_int8_ratio,vec_fp32_ratio,vec_fp16_ratio,"
                                      "vec_int32_ratio,vec_misc_ratio,cube_fops,vector_fops"
                                    : "",
                 options.pipe ? ",vec_time(us),vec_ratio,mac_time(us),mac_ratio,scalar_time(us),"
                                "scalar_ratio,mte1_time(us),mte1_ratio,mte2_time(us),mte2_ratio,"
                                "mte3_time(us),mte3_ratio,icache_miss_rate,memory_bound,"
                                "cube_utilization(%)"
                              : "",
                 options.memory ? ",ub_read_bw(GB/s),ub_write_bw(GB/s),l1_read_bw(GB/s),l1_write_bw(GB/s),"
                                  "main_mem_read_bw(GB/s),main_mem_write_bw(GB/s)"
                                : ""));
  for (const KernelRun& run : analysis.kernels) {
    const trace::StepInfo& step = *run.step;
    table
        .row(id_of(run.plan->model), run.event->index, run.lane, joined(step.names), step.type,
             run.plan->has_fixed_shapes ? "static" : "dynamic", step.kernel, analysis.at(run.event->start),
             microseconds(run.event->duration()), microseconds(run.wait), run.threads)
        .not_measured(2);
    for (const Operands* operands : {&step.inputs, &step.outputs})
      add_operands(table, *operands, options.shapes && !step.outputs.empty());
    table.more(kNotMeasured, microseconds(run.on_all_threads),
               run.counted ? std::optional((*run.counted)[0]) : kNotMeasured, kNotMeasured);
    add_metrics(table, analysis, run);
  }
  table.commit();
}

void write_kernel_tables(const Analysis& analysis, const Files& files) {
  Csv tasks(files("task_time", ".csv"), kDevice,
            "kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us),task_stop(us)");
  std::map<std::pair<std::string, std::string>, Durations> by_type;
  Time whole = 0;
  for (const KernelRun& run : analysis.kernels) {
    const Event& event = *run.event;
    tasks.row(joined(run.step->names), run.step->kernel, run.lane, event.index,
              microseconds(event.duration()), analysis.at(event.start), analysis.at(event.end));
    by_type[{run.step->type, run.step->kernel}].add(event.duration());
    whole += event.duration();
  }
  tasks.commit();
  std::vector<std::pair<std::pair<std::string, std::string>, Durations>> sorted(by_type.begin(),
                                                                                by_type.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& row) { return row.second.total(); });
  Csv types(files("op_statistic", ".csv"), kDevice, join("OP Type,Core Type,", kSpread));
  for (const auto& [key, times] : sorted) add_spread(types.row(key.first, key.second), times, whole);
  types.commit();
}

void write_fusions(const Analysis& analysis, const Files& files) {
  Csv table(files("fusion_op", ".csv"), kDevice,
            "Model Name,Model ID,Fusion Op,Original Ops,Memory Input(KB),"
            "Memory Output(KB),Memory Weight(KB),Memory Workspace(KB),"
            "Memory Total(KB)");
  for (const Operator& sum : analysis.operators) {
    const trace::StepInfo& step = *sum.first->step;
    if (step.names.size() < 2) continue;
    std::array<double, 4> sizes = {0, static_cast<double>(step.outputs[0].bytes) / 1024, 0,
                                   static_cast<double>(step.scratch_bytes * sum.first->plan->threads) / 1024};
    for (const trace::StepInfo::Operand& input : step.inputs)
      sizes[input.is_weight ? 2 : 0] += static_cast<double>(input.bytes) / 1024;
    const trace::Subject model = sum.first->plan->model;
    table.row(analysis.model_name(model), id_of(model), joined(step.names), joined(step.names), sizes[0],
              sizes[1], sizes[2], sizes[3], sizes[0] + sizes[1] + sizes[2] + sizes[3]);
  }
  table.commit();
}

void write_cache_rates(const Analysis& analysis, const Files& files) {
  Csv table(files("l2_cache", ".csv"), kDevice, "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name");
  for (const KernelRun& run : analysis.kernels) {
    const auto [cycles, requests, misses] = run.counted.value_or(std::array<int64_t, 3>());
    table.row(run.lane, run.event->index, requests > 0 ? 1 - share(misses, requests) : NAN, kNotMeasured,
              joined(run.step->names));
  }
  table.commit();
}

bool is_about_streams(std::string_view call) { return call.starts_with("Stream") || call.starts_with("acl"); }

// Null if it is not a call.
const char* level_of(const Event& event) {
  switch (event.kind) {
    case Kind::kCall: return is_about_streams(event.name) ? "Runtime" : "Model";
    case Kind::kRun:
    case Kind::kCompile:
    case Kind::kCacheLookup: return "Model";
    case Kind::kStreamTask: return "Runtime";
    case Kind::kTransfer:
    case Kind::kAllReduce:
    case Kind::kFeed:
    case Kind::kFetch: return "Communication";
    case Kind::kNodeCall: return "Node";
    case Kind::kRange: return "Application";
    default: return nullptr;
  }
}

void write_calls(const Analysis& analysis, const Files& files) {
  std::map<std::pair<std::string, std::string>, Durations> calls;
  for (const trace::Lane& lane : analysis.recording.lanes) {
    for (const Event& event : lane.events) {
      const char* level = level_of(event);
      if (level != nullptr) calls[{level, analysis.name_of(event)}].add(event.duration());
    }
  }
  Csv table(files("api_statistic", ".csv"), kHost,
            "Level,API Name,Time(us),Count,Avg(us),Min(us),Max(us),Variance");
  for (const auto& [key, times] : calls)
    table.row(key.first, key.second, microseconds(times.total()), times.count(), times.mean(),
              times.percentile(0), times.percentile(100), times.variance());
  table.commit();
}

void write_steps(const Analysis& analysis, const Files& files) {
  Csv table(files("step_trace", ".csv"), kDevice,
            "Iteration ID,FP Start(us),BP End(us),Iteration End(us),"
            "Iteration Time(us),FP to BP Time(us),Iteration Refresh(us),"
            "Data Aug Bound(us),Model ID,Reduce Start(us),Reduce Duration(us),"
            "Forward(us),Backward(us),Update(us)");
  for (const auto& [subject, model] : analysis.models) {
    double before = NAN;
    for (const Run& run : model.runs) {
      const double start = run.forward_start                   ? analysis.at(*run.forward_start)
                           : analysis.options.fp_point.empty() ? analysis.at(run.event->start)
                                                               : NAN;
      const double back = run.backward_end ? analysis.at(*run.backward_end) : NAN,
                   end = analysis.at(run.event->end);
      table.row(run.iteration, start, back, end, microseconds(run.event->duration()), back - start,
                end - back, start >= before ? start - before : NAN, id_of(subject),
                run.reduces ? analysis.at(run.reduces->first) : NAN,
                run.reduces ? microseconds(run.reduces->second - run.reduces->first) : NAN,
                microseconds(run.in_kernels - run.in_backward - run.in_updates),
                run.in_backward > 0 ? microseconds(run.in_backward) : NAN,
                run.in_backward > 0 ? microseconds(run.in_updates) : NAN);
      before = end;
    }
  }
  table.commit();
}

void write_nodes(const Analysis& analysis, const Files& files) {
  Csv calls(files("aicpu", ".csv"), kDevice,
            "Timestamp(us),Node,Compute_time(us),Memcpy_time(us),Task_time(us),"
            "Dispatch_time(us),Total_time(us),Stream ID,Task ID");
  Csv nodes(files("flow_node", ".csv"), kHost,
            "Flow ID,Node,Task,Replicas,Calls,Messages,Load(%),Total Time(us),"
            "Compile Time(us),Avg(us),P50(us),P90(us),P99(us),Max(us)");
  for (const auto& [subject, flow] : analysis.flows) {
    for (size_t i = 0; i < flow.nodes.size(); ++i) {
      const trace::FlowInfo::Node& info = flow.info->nodes[i];
      const Flow::Node& node = flow.nodes[i];
      if (!info.is_function && !info.is_model) continue;
      const Durations& busy = node.busy;
      nodes.row(id_of(subject), info.name, info.task, info.replicas, busy.count(), node.messages,
                100 * node.load, microseconds(busy.total()), microseconds(node.compiling), busy.mean(),
                busy.percentile(50), busy.percentile(90), busy.percentile(99), busy.percentile(100));
      for (int64_t number = 0;
           const NodeCall& call : std::span(node.calls).first(info.is_function ? node.calls.size() : 0)) {
        const Event& event = *call.event;
        const double ready = call.ready ? analysis.at(*call.ready) : NAN;
        calls.row(analysis.at(event.start), info.name, microseconds(call.busy - std::max<Time>(event.c, 0)),
                  event.c >= 0 ? microseconds(event.c) : NAN, microseconds(call.busy),
                  analysis.at(event.start) - ready, analysis.at(event.end) - ready, call.lane, ++number);
      }
    }
  }
  calls.commit(), nodes.commit();
}

void write_queues(const Analysis& analysis, const Files& files) {
  Csv transfers(files("communication_statistic", ".csv"), kDevice, join("OP Type,", kSpread));
  Csv queues(files("flow_queue", ".csv"), kHost,
             "Flow ID,Queue,From,To,Capacity,High Water,Messages,Avg Wait(us),"
             "P50 Wait(us),P90 Wait(us),P99 Wait(us),Max Wait(us)");
  Time whole = 0;
  for (const auto& [subject, flow] : analysis.flows) {
    for (const Flow::Queue& queue : flow.queues) whole += queue.waits.total();
  }
  for (const auto& [name, times] : analysis.transfers) whole += times.total();
  for (const auto& [name, times] : analysis.transfers) add_spread(transfers.row(name), times, whole);
  for (const auto& [subject, flow] : analysis.flows) {
    for (size_t i = 0; i < flow.queues.size(); ++i) {
      const trace::FlowInfo::Queue& info = flow.info->queues[i];
      const Durations& waits = flow.queues[i].waits;
      const std::string from = info.writer < 0 ? "feed" : flow.info->nodes[info.writer].name,
                        to = info.reader < 0 ? "fetch" : flow.info->nodes[info.reader].name;
      add_spread(transfers.row(join(from, " -> ", to)), waits, whole);
      queues.row(id_of(subject), info.name, from, to, info.capacity, flow.queues[i].high_water, waits.count(),
                 waits.mean(), waits.percentile(50), waits.percentile(90), waits.percentile(99),
                 waits.percentile(100));
    }
  }
  transfers.commit(), queues.commit();
}

void write_host_tables(const Analysis& analysis, const Files& files) {
  const Options& options = analysis.options;
  const HostUsage& host = analysis.host;
  const HostSample &first = host.samples.front(), &last = host.samples.back();
  const double cores = share(last.cpu_time - first.cpu_time, last.time - first.time);
  const std::string_view program = program_invocation_short_name;
  const auto one_row = [&](const char* name, std::string_view columns, const auto&... cells) {
    Csv(files(name, ".csv"), kHost, columns).row(cells...).commit();
  };
  const auto memory = [&](const char* name) {
    return host.memory.contains(name) ? std::optional(host.memory.at(name)) : kNotMeasured;
  };
  const int64_t ticks = last.all_ticks() - first.all_ticks();
  const auto percent = [&](size_t i) {
    return ticks > 0 ? 100 * share(last.ticks[i] - first.ticks[i], ticks) : NAN;
  };
  const HostSample& largest = *std::ranges::max_element(host.samples, {}, &HostSample::resident_bytes);

  if (options.system_cpu) {
    one_row("cpu_usage", "Cpu Type,User(%),Sys(%),IoWait(%),Irq(%),Soft(%),Idle(%)", "host", percent(0),
            percent(1), percent(2), percent(3), percent(4), percent(5));
    one_row("process_cpu_usage", "PID,Name,CPU(%)", getpid(), program, 100 * cores);
  }
  if (options.system_memory) {
    one_row("sys_mem",
            "Memory Total(kB),Memory Free(kB),Buffers(kB),Cached(kB),"
            "Share Memory(kB),Commit Limit(kB),Committed AS(kB),"
            "Huge Pages Total(pages),Huge Pages Free(pages)",
            memory("MemTotal"), memory("MemFree"), memory("Buffers"), memory("Cached"), memory("Shmem"),
            memory("CommitLimit"), memory("Committed_AS"), memory("HugePages_Total"),
            memory("HugePages_Free"));
    one_row("process_mem", "PID,Name,Size(pages),Resident(pages),Shared(pages)", getpid(), program,
            last.pages[0], last.pages[1], last.pages[2]);
  }
  if (options.process_cpu)
    one_row("host_cpu_usage", "Total Cpu Numbers,Occupied Cpu Numbers,Recommend Cpu Numbers",
            host.allowed_cores, analysis.recording.cores_touched, cores);
  if (options.process_memory)
    one_row("host_mem_usage", "Total Memory(KB),Peak Used Memory(KB),Recommend Memory(KB)",
            memory("MemTotal"), largest.resident_bytes() / 1024, kNotMeasured);
}

}  // namespace

void write_tables(const Analysis& analysis, const Files& files) {
  const Options& options = analysis.options;
  if (options.kernels) write_fusions(analysis, files);
  if (options.kernels && options.kernel_tables)
    write_op_summary(analysis, files), write_kernel_tables(analysis, files);
  if (options.kernels && options.l2 != false) write_cache_rates(analysis, files);
  if (options.calls || options.streams) write_calls(analysis, files);
  if (options.runs) write_steps(analysis, files);
  if (options.functions) write_nodes(analysis, files);
  if (options.queues) write_queues(analysis, files);
  write_host_tables(analysis, files);
}

}  // namespace hr::profile
