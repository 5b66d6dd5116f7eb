#include "common/base/cgroup.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace gemmd {
namespace {

using Fields = std::vector<std::string>;

// A cgroup hierarchy's entry in /proc/self/mountinfo.
struct CgroupMount {
  std::string root_cgroup;  // The cgroup that appears at `mount_point`.
  std::string mount_point;
  bool is_v2 = false;
  Fields options;  // In v1, they include the controller names.
};

// Returns no field if `path` is unreadable. ReadFile() does not apply: procfs
// and cgroupfs report a file size of 0.
Fields ReadFields(const std::string& path, absl::string_view delimiters) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return absl::StrSplit(contents.str(), absl::ByAnyChar(delimiters),
                        absl::SkipEmpty());
}

// Returns nullopt for "max", -1 and a missing or malformed field.
std::optional<int64_t> ParseLimit(const Fields& fields, size_t index) {
  int64_t limit = 0;
  if (index < fields.size() && absl::SimpleAtoi(fields[index], &limit) &&
      limit > 0) {
    return limit;
  }
  return std::nullopt;
}

std::string UnescapeMountPath(absl::string_view path) {
  return absl::StrReplaceAll(
      path,
      {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// The format is "ID PARENT_ID DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE
// SOURCE SUPER_OPTIONS"; see proc_pid_mountinfo(5).
std::optional<CgroupMount> ParseCgroupMount(absl::string_view line) {
  const Fields fields = absl::StrSplit(line, ' ');
  if (fields.size() < 10) return std::nullopt;
  const std::string& type = fields[fields.size() - 3];
  if (type != "cgroup" && type != "cgroup2") return std::nullopt;
  return CgroupMount{.root_cgroup = UnescapeMountPath(fields[3]),
                     .mount_point = UnescapeMountPath(fields[4]),
                     .is_v2 = type == "cgroup2",
                     .options = absl::StrSplit(fields.back(), ',')};
}

// `membership` is a line of /proc/self/cgroup: "ID:CONTROLLERS:PATH". Returns
// the directories of that cgroup and its ancestors that `mount` exposes.
Fields ListCgroupDirectories(const CgroupMount& mount,
                             absl::string_view membership) {
  const Fields fields = absl::StrSplit(membership, absl::MaxSplits(':', 2));
  if (fields.size() != 3) return {};
  const std::string controller = fields[1].substr(0, fields[1].find(','));
  if (mount.is_v2 ? !controller.empty()
                  : std::ranges::count(mount.options, controller) == 0) {
    return {};
  }
  const std::string path = fields[2] + "/";
  const std::string prefix =
      absl::StrCat(absl::StripSuffix(mount.root_cgroup, "/"), "/");
  if (!path.starts_with(prefix)) return {};

  Fields directories = {mount.mount_point};
  const Fields components =
      absl::StrSplit(path.substr(prefix.size()), '/', absl::SkipEmpty());
  for (const std::string& component : components) {
    // The cgroup is outside the root of this cgroup namespace.
    if (component == "..") return {};
    directories.push_back(absl::StrCat(directories.back(), "/", component));
  }
  return directories;
}

// Lowers `limits` to those of the cgroup at `directory`. The v1 and v2 file
// names are distinct, so the files of the other version are absent.
void ApplyCgroupLimits(const std::string& directory, CgroupLimits& limits) {
  const auto read_fields = [&](const char* name) {
    return ReadFields(absl::StrCat(directory, "/", name), " \n");
  };
  const auto apply_memory_limit = [&](std::optional<int64_t> bytes) {
    if (bytes) limits.memory_bytes = std::min(limits.memory_bytes, *bytes);
  };
  const auto apply_cpu_quota = [&](std::optional<int64_t> quota,
                                   std::optional<int64_t> period) {
    if (!quota || !period) return;
    limits.core_count = std::min(limits.core_count, (*quota - 1) / *period + 1);
  };

  // Above memory.high, the kernel throttles the process indefinitely.
  for (const char* name :
       {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    apply_memory_limit(ParseLimit(read_fields(name), 0));
  }
  // In v1, this entry covers the ancestors that a container cannot see.
  const Fields statistics = read_fields("memory.stat");
  const auto key = std::ranges::find(statistics, "hierarchical_memory_limit");
  apply_memory_limit(ParseLimit(statistics, key - statistics.begin() + 1));

  const Fields cpu_max = read_fields("cpu.max");
  apply_cpu_quota(ParseLimit(cpu_max, 0), ParseLimit(cpu_max, 1));
  apply_cpu_quota(ParseLimit(read_fields("cpu.cfs_quota_us"), 0),
                  ParseLimit(read_fields("cpu.cfs_period_us"), 0));
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root_directory) {
  CgroupLimits limits;
  const Fields memberships =
      ReadFields(root_directory + "/proc/self/cgroup", "\n");
  for (const std::string& line :
       ReadFields(root_directory + "/proc/self/mountinfo", "\n")) {
    const std::optional<CgroupMount> mount = ParseCgroupMount(line);
    if (!mount) continue;
    for (const std::string& membership : memberships) {
      for (const std::string& directory :
           ListCgroupDirectories(*mount, membership)) {
        ApplyCgroupLimits(root_directory + directory, limits);
      }
    }
  }
  return limits;
}

int64_t GetUsableMemoryBytes() {
  return std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                           ReadCgroupLimits().memory_bytes);
}

}  // namespace gemmd
