#ifdef HAS_NVRTC
#include "cuda/module/compiler.h"

#include "support.h"

namespace hr::cuda {

TEST(CudaCompiler, AGpuThatIsTooOldIsRefusedByItsCapability) {
  EXPECT_THAT([] { architecture_for(61); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("capability 6.1, but CUDA 13")));
}

TEST(CudaCompiler, AGpuThatNvrtcDoesNotKnowGetsPtx) {
  const std::string source = R"(extern "C" __global__ void set(float* x) { *x = 1; })";
  EXPECT_THAT(compile_for(architecture_for(90), source), testing::StartsWith("\177ELF"));
  EXPECT_EQ(architecture_for(95), "compute_90");
  const std::string ptx = compile_for(architecture_for(990), source);
  EXPECT_THAT(ptx, testing::HasSubstr(".entry set"));
  // The driver finds its end by this.
  EXPECT_EQ(ptx.back(), '\0');
}

}  // namespace hr::cuda
#endif
