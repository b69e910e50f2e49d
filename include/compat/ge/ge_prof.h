#pragma once

#include "graph/types.h"

namespace ge {

enum ProfDataTypeConfig {
  kProfTaskTime = 0x0002,
  kProfAiCoreMetrics = 0x0004,
  kProfAicpu = 0x0008,
  kProfL2cache = 0x0010,
  kProfHccl = 0x0020,
  kProfTrainingTrace = 0x0040,
  kProfFwkScheduleL0 = 0x0200,
  kProfTaskTimeL0 = 0x0800,
  kProfFwkScheduleL1 = 0x01000000
};

enum ProfilingAicoreMetrics : int {
  kAicoreArithmeticUtilization,
  kAicorePipeUtilization,
  kAicoreMemory,
  kAicoreMemoryL0,
  kAicoreResourceConflictRatio,
  kAicoreMemoryUB,
  kAicoreL2Cache,
  kAicorePipelineExecuteUtilization
};

struct ProfAicoreEvents;
struct aclgrphProfConfig;

/// Makes the folder if need be.
HR_API Status aclgrphProfInit(const char* folder, uint32_t length);
/// Stops a round that is still running.
HR_API Status aclgrphProfFinalize();
/// Null on failure. `events` is reserved, and must be null.
HR_API aclgrphProfConfig* aclgrphProfCreateConfig(const uint32_t* devices, uint32_t device_count,
                                                  ProfilingAicoreMetrics metrics, ProfAicoreEvents* events,
                                                  uint64_t switches);
HR_API Status aclgrphProfDestroyConfig(aclgrphProfConfig* config);
HR_API Status aclgrphProfStart(aclgrphProfConfig* config);
/// Writes the files. Another round may follow.
HR_API Status aclgrphProfStop(aclgrphProfConfig* config);

}  // namespace ge
