#include "cpu/cpu_backend.h"

#include "base/fail.h"
#include "cpu/family.h"
#include "cpu/prepare.h"

namespace hr::cpu {

static constexpr Family kReference = {"reference", nullptr,
                                      [](const Job& job) { ir::evaluate(job.node, job.inputs, job.output); }};

// A kernel's id is its place here. The first family that takes a node gets it.
static constexpr const Family* kFamilies[] = {&kReference,  &kWinograd,       &kAttention,
                                              &kProduct,    &kDepthwise,      &kPool,
                                              &kFormula,    &kSoftmax,        &kLayerNorm,
                                              &kReduce,     &kCopy,           &kPack,
                                              &kPad,        &kConcat,         &kGather,
                                              &kTyped,      &kGatherElements, &kGatherNd,
                                              &kArgMax,     &kResample,       &kRoiAlign,
                                              &kRecurrent,  &kBottleneck,     &kRequantise,
                                              &kLookup,     &kWeightGradient, &kDepthwiseGradient,
                                              &kColumnSums, &kSpread,         &kNoise,
                                              &kUpdate,     &kAddRows};

CpuBackend::CpuBackend(Isa isa, bool uses_bf16) : simd_(simd_for(isa)), uses_bf16_(uses_bf16) {
  HR_ASSERT(simd_ != nullptr && (!uses_bf16 || has_bf16(isa)));
  target_ = join(cpu::name_of(isa), isa == Isa::kAvx512 && simd_->has_exact_quads ? "+vnni" : "",
                 uses_bf16 ? "+bf16" : "");
}

bool CpuBackend::has_bf16(Isa isa) { return simd_for(isa)->product_of(ir::Words::kBFloat16Pairs) != nullptr; }

ir::Program CpuBackend::prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const {
  return cpu::prepare(std::move(program), {*simd_, is_own, are_shapes_final, uses_bf16_});
}

Kernel CpuBackend::compile(const ir::Program& program, const ir::Node& node, int threads) const {
  for (size_t id = 1; id < std::size(kFamilies) && node.type.size() > 0; ++id) {
    if (std::optional<Kernel> kernel = kFamilies[id]->compile({program, node, *simd_, threads})) {
      // The planner multiplies this by the number of threads.
      if (kernel->scratch_bytes > kMaxElements)
        fail<ShapeError>("a ", ir::name_of(node.op),
                         " needs more than 2^48 bytes of working memory; use a smaller window");
      kernel->id = static_cast<uint16_t>(id);
      return std::move(*kernel);
    }
  }
  return {};
}

// A few denormal weights would slow down a whole product, and an optimizer's moments decay to such numbers.
// The fast kernels of these operations have no float64 form, and the reference one never flushes.
static Denormals::Treatment denormals_in(ir::Op op) {
  switch (op) {
    case ir::Op::kMatMul:
    case ir::Op::kConv:
    case ir::Op::kBottleneck:
    case ir::Op::kAttention:
    case ir::Op::kRecurrent:
    case ir::Op::kWeightGradient:
    case ir::Op::kWindowGradient:
    case ir::Op::kColumnSums:
    case ir::Op::kUpdate: return Denormals::kFlushed;
    default: return Denormals::kKept;
  }
}

void CpuBackend::launch(const Kernel& kernel, const Launch& launch) const {
  kFamilies[kernel.id]->launch({launch, *simd_, kernel, denormals_in(launch.node.op)});
}

std::string_view CpuBackend::name_of(const Kernel& kernel) const { return kFamilies[kernel.id]->name; }

}  // namespace hr::cpu
