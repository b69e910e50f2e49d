#include "cpu/cpu_backend.h"

#include <optional>
#include <set>
#include <utility>

#include "base/fail.h"
#include "cpu/kernels/family.h"
#include "cpu/prepare.h"

namespace hr::cpu {

static void launch_reference(const KernelJob& job) { ir::evaluate(job.node, job.inputs, job.output); }

// It runs the nodes that no other family takes.
static constexpr Family kReference = {"reference", nullptr, launch_reference};

// A kernel's id is its place here. The first family that takes a node gets it.
static constexpr const Family* kFamilies[] = {
    &kReference,
    // Products. Each general family would take the nodes of the one before it too.
    &kWinograd, &kProduct, &kDepthwiseBlocks, &kDepthwise, &kGrouped, &kBottleneck, &kAttention,
    &kCachedAttention, &kRecurrent,
    // Weights in blocks.
    &kBlockProduct, &kBlockGather, &kPackBlocks,
    // Element-wise operations. Each of the first three takes what those before it leave.
    &kToBytes, &kFormula, &kTyped, &kRequantise, &kLookup,
    // Reductions and sampling.
    &kPool, &kSoftmax, &kLayerNorm, &kReduce, &kArgMax, &kResample, &kRoiAlign,
    // Classical machine learning. Walking takes the trees that masks would not speed up.
    &kTreeMasks, &kTreeWalk, &kDistances,
    // Copies.
    &kCopy, &kPackSeveral, &kPack, &kPad, &kConcat, &kInsert, &kGather, &kGatherElements, &kGatherNd,
    // Training.
    &kWeightGradient, &kDepthwiseGradient, &kWindowGradient, &kColumnSums, &kNoise, &kUpdate, &kAddRows};

// Such as "avx512+vnni". It is part of the cache's key, so it names each extension that a plan may use.
static std::string target_name(Isa isa, bool uses_bf16) {
  std::set<Extension> extensions;
  for (const ProductKernel& kernel : simd_for(isa)->products.kernels) {
    const bool may_be_chosen = kernel.format != ir::ProductFormat::kBFloat16 && processor_has(kernel.needs);
    if (may_be_chosen && kernel.needs != Extension::kNone) extensions.insert(kernel.needs);
  }
  std::string name(name_of(isa));
  for (const Extension extension : extensions) name += join("+", name_of(extension));
  return uses_bf16 ? name + "+bf16" : name;
}

CpuBackend::CpuBackend(Isa isa, bool uses_bf16) : simd_(simd_for(isa)), uses_bf16_(uses_bf16) {
  HR_ASSERT(simd_ != nullptr && (!uses_bf16 || has_bf16(isa)));
  target_ = target_name(isa, uses_bf16);
}

bool CpuBackend::has_bf16(Isa isa) {
  return find_product_kernel(simd_for(isa)->products, ir::ProductFormat::kBFloat16) != nullptr;
}

ir::Program CpuBackend::prepare(ir::Program program, bool are_shapes_final, const NodeFilter& is_own) const {
  return cpu::prepare(std::move(program), {*simd_, is_own, are_shapes_final, uses_bf16_});
}

Kernel CpuBackend::compile(const ir::Program& program, const ir::Node& node, int threads) const {
  if (node.type.size() == 0) return {};
  for (size_t id = 1; id < std::size(kFamilies); ++id) {
    std::optional<Kernel> kernel = kFamilies[id]->compile({program, node, *simd_, threads});
    if (!kernel) continue;
    // The planner multiplies this by the number of threads.
    if (kernel->scratch_bytes > kMaxElements) {
      fail<ShapeError>("a ", ir::name_of(node.op),
                       " needs more than 2^48 bytes of working memory; use a smaller window");
    }
    kernel->id = static_cast<uint16_t>(id);
    return std::move(*kernel);
  }
  return {};
}

// A few denormal weights would slow down a whole product, and an optimizer's moments decay to such numbers.
// The fast kernels of these operations have no float64 form, and the reference one never flushes.
static Denormals::Treatment denormals_in(ir::Op op) {
  switch (op) {
    case ir::Op::kMatMul:
    case ir::Op::kBlockMatMul:
    case ir::Op::kConv:
    case ir::Op::kBottleneck:
    case ir::Op::kAttention:
    case ir::Op::kCachedAttention:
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

std::vector<int64_t> CpuBackend::count_tasks(const Kernel& kernel, const Launch& launch) const {
  std::vector<int64_t> counts;
  kFamilies[kernel.id]->launch({launch, *simd_, kernel, Denormals::kKept, &counts});
  return counts;
}

std::string_view CpuBackend::name_of(const Kernel& kernel) const { return kFamilies[kernel.id]->name; }

}  // namespace hr::cpu
