#include "profile/tables/tables.h"

namespace hr::profile {

void add_statistics(CsvWriter& table, const Durations& times, Time whole) {
  table.add_cells({times.count(), microseconds(times.total()), times.percentile(0), times.mean(),
                   times.percentile(100), 100 * share(times.total(), whole)});
}

void write_tables(const Analysis& analysis, const ProfileFiles& files) {
  const Options& options = analysis.options;
  if (options.kernels) write_fusion_op(analysis, files);
  if (options.kernels && options.kernel_tables) {
    write_op_summary(analysis, files);
    write_task_time(analysis, files);
    write_op_statistic(analysis, files);
  }
  if (options.kernels && options.l2.value_or(true)) write_l2_cache(analysis, files);
  if (options.calls || options.streams) write_api_statistic(analysis, files);
  if (options.runs) write_step_trace(analysis, files);
  if (options.functions) {
    write_aicpu(analysis, files);
    write_flow_node(analysis, files);
  }
  if (options.queues) {
    write_communication_statistic(analysis, files);
    write_flow_queue(analysis, files);
  }
  write_host_tables(analysis, files);
}

}  // namespace hr::profile
