// A kPack of several operands. Each is packed as it would be alone, straight into its part of the result.
#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

std::optional<Kernel> compile_pack_several(const KernelRequest& request) {
  return request.node.inputs.size() > 1 ? kPack.compile(request) : std::nullopt;
}

void launch_pack_several(const KernelJob& job) {
  ir::Node one = job.node;
  one.type.shape[0] /= std::ssize(job.inputs);
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    std::byte* const part = job.out<std::byte>() + i * one.type.bytes();
    const Launch launch = {one, job.inputs.subspan(i, 1), part, job.scratch, job.threads};
    kPack.launch({launch, job.simd, job.kernel, job.denormals, job.task_counts});
  }
}

}  // namespace

const Family kPackSeveral = {"pack", compile_pack_several, launch_pack_several};

}  // namespace hr::cpu
