#include "server/weights/store/directory_monitor.h"

#include <spdlog/spdlog.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <utility>

namespace gemmd {
namespace {

// A file system's timestamp granularity can be 2 s, and a second change within
// one interval does not alter the directory's mtime.
constexpr int kSettlingPollCount = 3;

}  // namespace

absl::StatusOr<WeightInfo> DirectoryMonitor::ReadEntry(absl::string_view key) {
  absl::StatusOr<WeightInfo> entry = layout_.ReadEntry(key);
  const absl::Status& status = entry.status();
  if (absl::IsUnavailable(status)) return entry;
  {
    const absl::MutexLock lock(&mutex_);
    if (status.ok() || absl::IsNotFound(status)) {
      entry_errors_.erase(std::string(key));
      return entry;
    }
    absl::StatusCode& recorded_code = entry_errors_[std::string(key)];
    if (std::exchange(recorded_code, status.code()) == status.code()) {
      return entry;
    }
  }
  if (absl::IsDataLoss(status)) {
    spdlog::error("{}; put the weight again, or restore or remove the entry",
                  std::string(status.message()));
  } else {
    spdlog::warn("{}", std::string(status.message()));
  }
  return entry;
}

void DirectoryMonitor::RecheckEntries() {
  std::vector<std::string> keys;
  {
    const absl::MutexLock lock(&mutex_);
    for (const auto& [key, code] : entry_errors_) keys.push_back(key);
  }
  for (const std::string& key : keys) ReadEntry(key).IgnoreError();
}

void DirectoryMonitor::UpdateDiskUsage() {
  struct statvfs disk = {};
  if (statvfs(layout_.root().c_str(), &disk) != 0) return;
  const bool is_read_only = (disk.f_flag & ST_RDONLY) != 0;
  disk_capacity_bytes_ = static_cast<int64_t>(disk.f_blocks * disk.f_frsize);
  disk_free_bytes_ = static_cast<int64_t>(
      (is_read_only ? disk.f_blocks : disk.f_bavail) * disk.f_frsize);
}

bool DirectoryMonitor::PollForChanges() {
  UpdateDiskUsage();
  // This opens names/, which also makes NFS revalidate its mtime.
  const absl::Status status = layout_.CheckAvailability();
  const bool was_unavailable = is_unavailable_.exchange(!status.ok());
  if (!status.ok() && !was_unavailable) {
    spdlog::error("{}", std::string(status.message()));
  } else if (status.ok() && was_unavailable) {
    spdlog::info("the weight store is available again");
  }
  const std::string fingerprint = GetFileFingerprint(layout_.names());
  if (std::exchange(names_fingerprint_, fingerprint) != fingerprint ||
      was_unavailable) {
    remaining_settling_polls_ = kSettlingPollCount;
  }
  if (remaining_settling_polls_ == 0) return false;
  --remaining_settling_polls_;
  const auto keys = layout_.ListEntryKeys();
  if (keys.ok()) entry_count_ = std::ssize(*keys);
  return true;
}

std::vector<std::string> DirectoryMonitor::UpdateInventory() {
  const absl::MutexLock lock(&scan_mutex_);
  absl::StatusOr<Inventory> inventory = ScanDirectory(layout_);
  if (inventory.ok() && !inventory->unreferenced_files.empty() &&
      inventory->unreferenced_files != unreferenced_files_) {
    // Rules out concurrent commits. A read-only replica cannot take the lock.
    const absl::StatusOr<File> directory_lock = layout_.AcquireLock();
    inventory = ScanDirectory(layout_);
  }
  const absl::Status status =
      inventory.ok() ? inventory->entry_read_status : inventory.status();
  if (std::exchange(scan_status_, status) != status && !status.ok()) {
    spdlog::warn("the scan of the weights directory is incomplete: {}",
                 std::string(status.message()));
  }
  if (!inventory.ok()) return {};
  version_bytes_ = inventory->version_bytes;
  RecordUnreferencedFiles(std::move(inventory->unreferenced_files));
  for (const std::string& key : inventory->unparsed_entry_keys) {
    ReadEntry(key).IgnoreError();
  }
  return std::move(inventory->names_without_version_file);
}

void DirectoryMonitor::RecordUnreferencedFiles(
    std::vector<UnreferencedFile> files) {
  for (const UnreferencedFile& file : files) {
    if (std::ranges::binary_search(unreferenced_files_, file.path, {},
                                   &UnreferencedFile::path)) {
      continue;
    }
    spdlog::warn(
        "{}/{} ({} bytes) is unreferenced and is retained; restore its entry "
        "in names/, or run `gemmctl weights prune`",
        layout_.root(), file.path, file.size_bytes);
  }
  unreferenced_file_count_ = std::ssize(files);
  unreferenced_bytes_ = SumFileSizes(files);
  unreferenced_files_ = std::move(files);
}

void DirectoryMonitor::CollectStats(WeightStats& stats) const {
  stats.stored_count += entry_count_;
  stats.unreferenced_file_count = unreferenced_file_count_;
  stats.unreferenced_bytes = unreferenced_bytes_;
  stats.disk_capacity_bytes = disk_capacity_bytes_;
  stats.disk_free_bytes = disk_free_bytes_;
  stats.is_store_unavailable = is_unavailable_;
  const absl::MutexLock lock(&mutex_);
  for (const auto& [key, code] : entry_errors_) {
    if (code == absl::StatusCode::kDataLoss) ++stats.corrupt_count;
  }
}

}  // namespace gemmd
