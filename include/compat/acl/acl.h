// Streams, memory and copies. The one device is the CPU, so device memory is ordinary memory.
#pragma once

#include <stddef.h>

#include "acl/error_codes.h"
#include "headrace/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int aclError;
/// Null is the default stream.
typedef void* aclrtStream;
typedef void* aclrtEvent;

typedef enum aclrtMemMallocPolicy {
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY
} aclrtMemMallocPolicy;

typedef enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE
} aclrtMemcpyKind;

typedef enum aclrtMemLocationType {
  ACL_MEM_LOCATION_TYPE_HOST,
  ACL_MEM_LOCATION_TYPE_DEVICE
} aclrtMemLocationType;

typedef struct aclrtMemLocation {
  uint32_t id;
  aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct aclrtMemcpyBatchAttr {
  aclrtMemLocation dstLoc;
  aclrtMemLocation srcLoc;
  uint8_t rsv[16];
} aclrtMemcpyBatchAttr;

/// The other calls work without it.
HR_API aclError aclInit(const char* config_path);
HR_API aclError aclFinalize(void);
/// Null if nothing has failed. It is valid until this thread asks again.
HR_API const char* aclGetRecentErrMsg(void);

HR_API aclError aclrtSetDevice(int32_t device);
HR_API aclError aclrtResetDevice(int32_t device);
HR_API aclError aclrtGetDevice(int32_t* device);
HR_API aclError aclrtGetDeviceCount(uint32_t* count);
HR_API aclError aclrtSynchronizeDevice(void);

HR_API aclError aclrtCreateStream(aclrtStream* stream);
/// Reports the first failure since the last such call.
HR_API aclError aclrtSynchronizeStream(aclrtStream stream);
/// Waits for its work.
HR_API aclError aclrtDestroyStream(aclrtStream stream);

HR_API aclError aclrtCreateEvent(aclrtEvent* event);
HR_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
HR_API aclError aclrtSynchronizeEvent(aclrtEvent event);
HR_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
HR_API aclError aclrtDestroyEvent(aclrtEvent event);

HR_API aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy policy);
HR_API aclError aclrtMallocHost(void** memory, size_t size);
/// Both first wait for the streams that this thread has used. The memory stays until the others get that far.
HR_API aclError aclrtFree(void* memory);
HR_API aclError aclrtFreeHost(void* memory);

HR_API aclError aclrtMemset(void* memory, size_t room, int32_t value, size_t count);
HR_API aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind);
HR_API aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind,
                                 aclrtStream stream);
/// Copies all or nothing. `failed` gets the index of a copy that is refused, or else SIZE_MAX. The places
/// that `attributes` name are all the same memory.
HR_API aclError aclrtMemcpyBatch(void** to, size_t* rooms, void** from, size_t* counts, size_t copies,
                                 aclrtMemcpyBatchAttr* attributes, size_t* attribute_starts,
                                 size_t attribute_count, size_t* failed);

#ifdef __cplusplus
}
#endif
