// The tables about kernels.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "base/text.h"
#include "profile/tables/tables.h"

namespace hr::profile {
namespace {

std::string op_summary_columns(const Options& options) {
  std::string columns =
      "Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,"
      "Task Start Time(us),Task Duration(us),Task Wait Time(us),Block Num,"
      "Mix Block Num,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,"
      "Output Shapes,Output Data Types,Output Formats,Context ID,"
      "aicore_time(us),total_cycles,aiv_time(us)";
  if (options.arithmetic) {
    columns +=
        ",mac_fp16_ratio,mac_int8_ratio,vec_fp32_ratio,vec_fp16_ratio,"
        "vec_int32_ratio,vec_misc_ratio,cube_fops,vector_fops";
  }
  if (options.pipe) {
    columns +=
        ",vec_time(us),vec_ratio,mac_time(us),mac_ratio,scalar_time(us),"
        "scalar_ratio,mte1_time(us),mte1_ratio,mte2_time(us),mte2_ratio,"
        "mte3_time(us),mte3_ratio,icache_miss_rate,memory_bound,"
        "cube_utilization(%)";
  }
  if (options.memory) {
    columns +=
        ",ub_read_bw(GB/s),ub_write_bw(GB/s),l1_read_bw(GB/s),l1_write_bw(GB/s),"
        "main_mem_read_bw(GB/s),main_mem_write_bw(GB/s)";
  }
  return columns;
}

void add_operands(CsvWriter& table, const std::vector<trace::StepInfo::Operand>& operands) {
  std::vector<std::string> types;
  std::vector<std::string> formats;
  for (const trace::StepInfo::Operand& operand : operands) {
    types.emplace_back(name_of(operand.dtype));
    formats.emplace_back(operand.format);
  }
  table.add_cells({shapes_of(operands), joined(types), joined(formats)});
}

// In each group, only the last columns have a meaning here. The others are about an accelerator's units.
void add_metric_groups(CsvWriter& table, const Analysis& analysis, const KernelRun& run) {
  const trace::StepInfo& step = *run.step;
  const double nanoseconds = has_shapes(step) ? static_cast<double>(run.event->duration()) : NAN;
  if (analysis.options.arithmetic) {
    table.add_not_measured(6);
    const int64_t product_flops = step.is_product ? step.flops : 0;
    if (has_shapes(step)) {
      table.add_cells({product_flops, step.flops - product_flops});
    } else {
      table.add_not_measured(2);
    }
  }
  if (analysis.options.pipe) {
    table.add_not_measured(14);
    const double flops_per_second = 1e9 * static_cast<double>(step.flops) / nanoseconds;
    const double percent_of_peak = 100 * flops_per_second / analysis.peak_for(run).flops_per_second;
    table.add_cells({step.is_product ? percent_of_peak : NAN});
  }
  if (analysis.options.memory) {
    table.add_not_measured(4);
    const int64_t written = has_shapes(step) ? step.outputs[0].bytes : 0;
    const int64_t read = step.bytes - written;
    table.add_cells({static_cast<double>(read) / nanoseconds, static_cast<double>(written) / nanoseconds});
  }
}

double kibibytes(int64_t bytes) { return static_cast<double>(bytes) / 1024; }

}  // namespace

void write_op_summary(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("op_summary", ".csv"), kDeviceRows, op_summary_columns(analysis.options));
  for (const KernelRun& run : analysis.kernels) {
    const trace::StepInfo& step = *run.step;
    const char* state = run.plan->has_fixed_shapes ? "static" : "dynamic";
    table.add_row({id_of(run.plan->model), run.event->index, run.lane, joined(step.names), step.type, state,
                   step.kernel, analysis.at(run.event->start), microseconds(run.event->duration()),
                   microseconds(run.wait), run.threads, kNotMeasured, kNotMeasured});
    if (analysis.options.shapes && has_shapes(step)) {
      add_operands(table, step.inputs);
      add_operands(table, step.outputs);
    } else {
      table.add_not_measured(6);
    }
    const std::optional<int64_t> cycles = run.counts ? std::optional(run.counts->cycles) : kNotMeasured;
    table.add_cells({kNotMeasured, microseconds(run.on_all_threads), cycles, kNotMeasured});
    add_metric_groups(table, analysis, run);
  }
  table.commit();
}

void write_task_time(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("task_time", ".csv"), kDeviceRows,
                  "kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us),task_stop(us)");
  for (const KernelRun& run : analysis.kernels) {
    const Event& event = *run.event;
    table.add_row({joined(run.step->names), run.step->kernel, run.lane, event.index,
                   microseconds(event.duration()), analysis.at(event.start), analysis.at(event.end)});
  }
  table.commit();
}

void write_op_statistic(const Analysis& analysis, const ProfileFiles& files) {
  // By the operator's type and the family of kernels.
  using TimesByType = std::map<std::pair<std::string, std::string>, Durations>;
  TimesByType by_type;
  Time whole = 0;
  for (const KernelRun& run : analysis.kernels) {
    by_type[{run.step->type, run.step->kernel}].add(run.event->duration());
    whole += run.event->duration();
  }
  std::vector<const TimesByType::value_type*> rows;
  for (const auto& row : by_type) rows.push_back(&row);
  std::ranges::stable_sort(rows, std::greater(), [](const auto* row) { return row->second.total(); });

  CsvWriter table(files.path_of("op_statistic", ".csv"), kDeviceRows,
                  join("OP Type,Core Type,", kStatisticsColumns));
  for (const auto* row : rows) {
    const auto& [type, kernel] = row->first;
    table.add_row({type, kernel});
    add_statistics(table, row->second, whole);
  }
  table.commit();
}

void write_fusion_op(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("fusion_op", ".csv"), kDeviceRows,
                  "Model Name,Model ID,Fusion Op,Original Ops,Memory Input(KB),"
                  "Memory Output(KB),Memory Weight(KB),Memory Workspace(KB),"
                  "Memory Total(KB)");
  for (const KernelStats& stats : analysis.operators) {
    const trace::StepInfo& step = stats.step();
    if (step.names.size() < 2) continue;
    int64_t inputs = 0;
    int64_t weights = 0;
    for (const trace::StepInfo::Operand& input : step.inputs) {
      if (input.is_weight) {
        weights += input.bytes;
      } else {
        inputs += input.bytes;
      }
    }
    const int64_t output = step.outputs[0].bytes;
    const int64_t scratch = step.scratch_bytes * stats.first->plan->threads;
    const std::string nodes = joined(step.names);
    table.add_row({analysis.model_name(stats.model()), id_of(stats.model()), nodes, nodes, kibibytes(inputs),
                   kibibytes(output), kibibytes(weights), kibibytes(scratch),
                   kibibytes(inputs + output + weights + scratch)});
  }
  table.commit();
}

void write_l2_cache(const Analysis& analysis, const ProfileFiles& files) {
  CsvWriter table(files.path_of("l2_cache", ".csv"), kDeviceRows,
                  "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name");
  for (const KernelRun& run : analysis.kernels) {
    const HardwareCounts counts = run.counts.value_or(HardwareCounts());
    const double hit_rate =
        counts.cache_requests > 0 ? 1 - share(counts.cache_misses, counts.cache_requests) : NAN;
    table.add_row({run.lane, run.event->index, hit_rate, kNotMeasured, joined(run.step->names)});
  }
  table.commit();
}

}  // namespace hr::profile
