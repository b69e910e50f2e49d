#include <filesystem>
#include <fstream>

#include "base/cgroup.h"
#include "base/cpu_budget.h"
#include "support.h"

namespace hr {

TEST(Element, RoundsToHalfPrecisionAsIeeeSays) {
  struct Case {
    std::string_view why;
    double value;
    uint16_t half, brain;
  };
  constexpr Case kCases[] = {
      {"one", 1, 0x3C00, 0x3F80},
      {"the sign", -2, 0xC000, 0xC000},
      {"a tie goes down to even", 1 + 0x1p-11, 0x3C00, 0x3F80},
      {"a tie goes up to even", 1 + 3 * 0x1p-11, 0x3C02, 0x3F80},
      {"the largest half", 65504, 0x7BFF, 0x4780},
      {"overflow", 65520, 0x7C00, 0x4780},
      {"the smallest subnormal half", 0x1p-24, 0x0001, 0x3380},
      {"underflow", 0x1p-25, 0x0000, 0x3300},
  };
  for (const Case& c : kCases) {
    EXPECT_EQ(*static_cast<const uint16_t*>(scalar_of(DType::kFloat16, c.value).data()), c.half) << c.why;
    EXPECT_EQ(*static_cast<const uint16_t*>(scalar_of(DType::kBFloat16, c.value).data()), c.brain) << c.why;
  }
}

TEST(Element, FindsValuesThatAConversionWouldChange) {
  EXPECT_EQ(first_inexact(Tensor::of<int64_t>({0, 1 << 24}), DType::kFloat32), -1);
  EXPECT_EQ(first_inexact(Tensor::of<int64_t>({0, (1 << 24) + 1}), DType::kFloat32), 1);
  EXPECT_EQ(first_inexact(Tensor::of<int64_t>({INT64_MAX}), DType::kFloat64), 0);
  EXPECT_EQ(first_inexact(Tensor::of<int64_t>({1, -1}), DType::kUInt64), 1);
  EXPECT_EQ(first_inexact(Tensor::of<float>({2, 2.5}), DType::kInt32), 1);
  EXPECT_EQ(first_inexact(Tensor::of<float>({NAN}), DType::kInt32), 0);
  EXPECT_EQ(first_inexact(Tensor::of<int32_t>({0, 1, 2}), DType::kBool), 2);
}

TEST(Tensor, RefusesWhatCannotBe) {
  EXPECT_THAT([] { Tensor::empty(DType::kFloat32, {-1}); }, throws<InputError>("negative"));
  EXPECT_THAT(
      [] {
        Tensor::empty(DType::kFloat32, {1LL << 40, 1LL << 40});
      },
      throws<InputError>("too large"));
  EXPECT_THAT([] { Tensor::empty(DType::kFloat32, {1LL << 46}); }, throws<Error>("out of memory"));
  EXPECT_THAT(
      [] {
        Tensor::of<float>({1, 2, 3}, {2, 2});
      },
      throws<InputError>("4 elements, but there are 3"));
  EXPECT_THAT([] { Tensor::scalar(1.0F).values<int32_t>(); }, throws<InputError>("holds float32"));
  EXPECT_THAT([] { Tensor::scalar(1.0F).read_only().mutable_data(); }, throws<InputError>("read-only"));
}

TEST(Text, KeepsLettersAndEscapesControlCodes) {
  EXPECT_EQ(printable("grüß 模型"), "grüß 模型");
  EXPECT_EQ(printable("a\x1b[2J\n\xff\xc2\x9b"), "a\\x1b[2J\\x0a\\xff\\xc2\\x9b");
}

TEST(CpuBudget, CountsTheCoresAmongTheAllowedCpus) {
  const std::filesystem::path root = std::filesystem::path(testing::TempDir()) / join("topology", getpid());
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  // Four cores with two hyperthreads, one with four, and two with one. CPUs from 14 on have no topology.
  const auto set_siblings = [&](int cpu, const std::string& list) {
    write(join("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"), list + "\n");
  };
  for (int cpu = 0; cpu < 8; ++cpu) set_siblings(cpu, join(cpu % 4, ",", cpu % 4 + 4));
  for (int cpu = 8; cpu < 12; ++cpu) set_siblings(cpu, "8-11");
  for (int cpu = 12; cpu < 14; ++cpu) set_siblings(cpu, join(cpu));
  const auto threads = [&](const std::vector<int>& cpus) { return threads_for(cpus, root); };
  EXPECT_EQ(threads({0, 1, 2, 3, 4, 5, 6, 7}), 4);
  EXPECT_EQ(threads({4, 5, 6}), 3);
  EXPECT_EQ(threads({0, 4, 8, 9, 12, 13}), 4);
  EXPECT_EQ(threads({14, 15, 16}), 3);
  EXPECT_EQ(threads({0}), 1);
  EXPECT_EQ(threads({0, 4}), 2);
  EXPECT_EQ(threads({8, 9, 10, 11}), 2);
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/cpu.max", "300000 100000\n");
  EXPECT_EQ(threads({0, 1, 2, 3, 4, 5, 6, 7}), 3);
  EXPECT_EQ(threads({0, 1, 4, 5}), 2);
  std::filesystem::remove_all(root);
}

TEST(Cgroup, TakesTheTightestLimitOfTheGroupAndItsParents) {
  const std::filesystem::path root = std::filesystem::path(testing::TempDir()) / join("cgroup", getpid());
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root), std::nullopt);
  write("sys/fs/cgroup/pod/cpu.max", "350000 100000\n");
  EXPECT_EQ(cgroup_cores(root), 3);
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(cgroup_free_memory(root), std::nullopt);
  write("sys/fs/cgroup/pod/memory.max", "1000\n");
  write("sys/fs/cgroup/pod/memory.stat", "anon 300\nfile 600\n");
  EXPECT_EQ(cgroup_free_memory(root), 700);
  write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n");
  write("sys/fs/cgroup/memory/docker/a/memory.limit_in_bytes", "500\n");
  write("sys/fs/cgroup/memory/docker/a/memory.stat", "rss 100\ntotal_cache 50\ntotal_rss 100\n");
  EXPECT_EQ(cgroup_free_memory(root), 400);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cores(root), 1);
  std::filesystem::remove_all(root);
}

}  // namespace hr
