#include "common/base/cgroup.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/support/temporary_directory.h"

namespace gemmd {
namespace {

using FileTree = std::map<std::string, std::string>;  // Path to contents.

constexpr int64_t kUnlimited = CgroupLimits::kUnlimited;
constexpr char kMembershipPath[] = "proc/self/cgroup";
constexpr char kMountInfoPath[] = "proc/self/mountinfo";
constexpr char kV2Mounts[] =
    "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
    "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
constexpr char kV1Mounts[] =
    "31 22 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 22 0:28 / /memory rw - cgroup cgroup rw,memory\n"
    "33 22 0:29 / /unified rw - cgroup2 cgroup2 rw\n";

struct TestCase {
  const char* description;
  FileTree files;
  CgroupLimits expected;
};

const TestCase kTestCases[] = {
    {"no procfs", {}, {}},
    {"v2 without limits",
     {{kMountInfoPath, kV2Mounts},
      {kMembershipPath, "0::/a\n"},
      {"cg/a/memory.max", "max\n"},
      {"cg/a/cpu.max", "max 100000\n"}},
     {}},
    {"v2 container with a cgroup namespace and a fractional quota",
     {{kMountInfoPath, kV2Mounts},
      {kMembershipPath, "0::/\n"},
      {"cg/memory.max", "1000\n"},
      {"cg/cpu.max", "150000 100000\n"}},
     {1000, 2}},
    {"v2 memory.high, a quota below one core and a colon in the path",
     {{kMountInfoPath, kV2Mounts},
      {kMembershipPath, "0::/a:b\n"},
      {"cg/a:b/memory.max", "1000\n"},
      {"cg/a:b/memory.high", "900\n"},
      {"cg/a:b/cpu.max", "1000 100000\n"}},
     {900, 1}},
    {"v2 process outside the namespace root",
     {{kMountInfoPath, kV2Mounts},
      {kMembershipPath, "0::/../other\n"},
      {"cg/memory.max", "1000\n"}},
     {}},
    {"v1 with a different path for each controller",
     {{kMountInfoPath, kV1Mounts},
      {kMembershipPath, "4:memory:/a/b\n3:cpu,cpuacct:/c/d\n0::/\n"},
      {"memory/a/memory.limit_in_bytes", "2000\n"},
      {"memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"},
      {"memory/c/memory.limit_in_bytes", "1\n"},
      {"cpu/c/cpu.cfs_quota_us", "150000\n"},
      {"cpu/c/cpu.cfs_period_us", "50000\n"},
      {"cpu/c/d/cpu.cfs_quota_us", "-1\n"},
      {"cpu/c/d/cpu.cfs_period_us", "100000\n"}},
     {2000, 3}},
    {"v1 bind mount that hides an ancestor, at a path with a space",
     {{kMountInfoPath,
       "32 22 0:28 /pod/c /my\\040cg ro - cgroup cgroup rw,memory\n"},
      {kMembershipPath, "4:memory:/pod/c\n"},
      {"my cg/memory.limit_in_bytes", "5000\n"},
      {"my cg/memory.stat", "rss 1\nhierarchical_memory_limit 3000\nx 2\n"}},
     {3000, kUnlimited}},
    {"mount of a sibling whose name is a prefix",
     {{kMountInfoPath, "30 22 0:26 /pod /cg rw - cgroup2 cgroup2 rw\n"},
      {kMembershipPath, "0::/pod2\n"},
      {"cg/memory.max", "1000\n"}},
     {}},
};

CgroupLimits ReadLimitsFromFileTree(const FileTree& files) {
  const TemporaryDirectory directory;
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path = directory.GetPath(name);
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents;
  }
  return ReadCgroupLimits(directory.root());
}

TEST(ReadCgroupLimits, ParsesV1AndV2Layouts) {
  for (const TestCase& test_case : kTestCases) {
    SCOPED_TRACE(test_case.description);
    const CgroupLimits limits = ReadLimitsFromFileTree(test_case.files);
    EXPECT_EQ(limits.memory_bytes, test_case.expected.memory_bytes);
    EXPECT_EQ(limits.core_count, test_case.expected.core_count);
  }
}

TEST(ReadCgroupLimits, ReturnsMinimumOverRandomAncestors) {
  std::mt19937_64 random(1);
  for (int iteration = 0; iteration < 50; ++iteration) {
    FileTree files = {{kMountInfoPath, kV2Mounts}};
    CgroupLimits expected;
    std::string path;
    for (int depth = 1 + iteration % 5; depth > 0; --depth) {
      files["cg" + path + "/sibling/memory.max"] = "1\n";
      path += "/child";
      const int64_t memory_bytes = 2 + static_cast<int64_t>(random() >> 24);
      const int64_t core_count = 1 + static_cast<int64_t>(random() % 64);
      files["cg" + path + "/memory.max"] = absl::StrCat(memory_bytes, "\n");
      files["cg" + path + "/cpu.max"] =
          absl::StrCat(core_count * 1000 - random() % 1000, " 1000\n");
      expected = {std::min(expected.memory_bytes, memory_bytes),
                  std::min(expected.core_count, core_count)};
    }
    files[kMembershipPath] = "0::" + path + "\n";
    const CgroupLimits limits = ReadLimitsFromFileTree(files);
    EXPECT_EQ(limits.memory_bytes, expected.memory_bytes);
    EXPECT_EQ(limits.core_count, expected.core_count);
  }
}

TEST(ReadCgroupLimits, ReturnsPositiveLimitsForMutatedFiles) {
  const char* const kFragments[] = {
      "", " ", "\n", ":", "/", ",", "-", "0", "\\", "9223372036854775807"};
  std::mt19937 random(2);
  for (int iteration = 0; iteration < 500; ++iteration) {
    FileTree files = kTestCases[iteration % std::size(kTestCases)].files;
    for (auto& [name, contents] : files) {
      if (random() % 2 == 0) continue;
      const size_t offset = random() % contents.size();
      const size_t length = random() % 8;
      contents.replace(offset, length,
                       kFragments[random() % std::size(kFragments)]);
    }
    const CgroupLimits limits = ReadLimitsFromFileTree(files);
    EXPECT_GT(limits.memory_bytes, 0) << testing::PrintToString(files);
    EXPECT_GT(limits.core_count, 0) << testing::PrintToString(files);
  }
}

}  // namespace
}  // namespace gemmd
