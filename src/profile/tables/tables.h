// The CSV tables. Their names and columns are those of Ascend's msprof, and docs/reference/profiles.md says
// what they mean here.
#pragma once

#include <cstdint>
#include <string_view>

#include "profile/analysis.h"
#include "profile/outputs.h"
#include "profile/tables/csv_writer.h"

namespace hr::profile {

/// For the columns `Model ID` and `Flow ID`.
inline uint32_t id_of(trace::Subject subject) { return trace::Recording::number_of(subject); }

inline constexpr std::string_view kStatisticsColumns =
    "Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us),Ratio(%)";
/// Continues a row with those columns. The ratio is to `whole`.
void add_statistics(CsvWriter& table, const Durations& times, Time whole);

void write_op_summary(const Analysis& analysis, const ProfileFiles& files);
void write_task_time(const Analysis& analysis, const ProfileFiles& files);
void write_op_statistic(const Analysis& analysis, const ProfileFiles& files);
void write_fusion_op(const Analysis& analysis, const ProfileFiles& files);
void write_l2_cache(const Analysis& analysis, const ProfileFiles& files);

void write_api_statistic(const Analysis& analysis, const ProfileFiles& files);
void write_step_trace(const Analysis& analysis, const ProfileFiles& files);

void write_aicpu(const Analysis& analysis, const ProfileFiles& files);
void write_flow_node(const Analysis& analysis, const ProfileFiles& files);
void write_communication_statistic(const Analysis& analysis, const ProfileFiles& files);
void write_flow_queue(const Analysis& analysis, const ProfileFiles& files);

/// Those about processor time and memory that the options ask for.
void write_host_tables(const Analysis& analysis, const ProfileFiles& files);

}  // namespace hr::profile
