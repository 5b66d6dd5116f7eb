// Observes a weights directory: changes, capacity, outages, corrupt entries and
// unreferenced files. Logs each finding once, and never modifies a weight.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_DIRECTORY_MONITOR_H_
#define GEMMD_SERVER_WEIGHTS_STORE_DIRECTORY_MONITOR_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/weights/store/directory_layout.h"
#include "server/weights/store/inventory.h"
#include "server/weights/store/options.h"

namespace gemmd {

// Every call but CollectStats() and the counters may block. Thread-safe.
class DirectoryMonitor {
 public:
  // `layout` must outlive this object.
  explicit DirectoryMonitor(const DirectoryLayout& layout) : layout_(layout) {}

  // Calls DirectoryLayout::ReadEntry(), and tracks whether the entry is
  // corrupt.
  absl::StatusOr<WeightInfo> ReadEntry(absl::string_view key);

  // Rereads the entries that could not be parsed, to detect repairs.
  void RecheckEntries();

  // Returns true if an entry may have changed since the last call. Call it once
  // a second, from one thread.
  bool PollForChanges();

  // Scans the directory, and returns the names whose version file is missing.
  std::vector<std::string> UpdateInventory();

  // Other replicas' writes are counted at the next poll or scan.
  int64_t entry_count() const { return entry_count_; }
  int64_t version_bytes() const { return version_bytes_; }
  void AddEntryCount(int64_t delta) { entry_count_ += delta; }
  void AddVersionBytes(int64_t delta) { version_bytes_ += delta; }

  // Adds the results of the last poll and scan to `stats`.
  void CollectStats(WeightStats& stats) const;

 private:
  void UpdateDiskUsage();
  void RecordUnreferencedFiles(std::vector<UnreferencedFile> files)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(scan_mutex_);

  const DirectoryLayout& layout_;

  // Only PollForChanges() uses these.
  std::string names_fingerprint_;
  int remaining_settling_polls_ = 0;

  absl::Mutex scan_mutex_;
  absl::Status scan_status_ ABSL_GUARDED_BY(scan_mutex_);
  std::vector<UnreferencedFile> unreferenced_files_
      ABSL_GUARDED_BY(scan_mutex_);

  mutable absl::Mutex mutex_;
  // By key: DataLoss if corrupt, FailedPrecondition if in a later format.
  std::map<std::string, absl::StatusCode> entry_errors_ ABSL_GUARDED_BY(mutex_);

  std::atomic<bool> is_unavailable_ = false;
  std::atomic<int64_t> entry_count_ = 0;
  std::atomic<int64_t> version_bytes_ = 0;
  std::atomic<int64_t> unreferenced_file_count_ = 0;
  std::atomic<int64_t> unreferenced_bytes_ = 0;
  std::atomic<int64_t> disk_capacity_bytes_ = 0;
  std::atomic<int64_t> disk_free_bytes_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_DIRECTORY_MONITOR_H_
