// The directory that persists weights, and through which replicas share them.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_DIRECTORY_H_
#define GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_DIRECTORY_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/weights/store/directory_layout.h"
#include "server/weights/store/directory_monitor.h"
#include "server/weights/store/inventory.h"
#include "server/weights/store/options.h"
#include "server/weights/store/weight_upload.h"

namespace gemmd {

enum class PruneMode : uint8_t { kDryRun, kRemove };

// Every call but CollectStats() may block. Thread-safe; must outlive its
// uploads. Returns I/O errors as TranslateWriteError() does.
class WeightDirectory {
 public:
  // Creates the directory if it is missing. Accepts a read-only directory, and
  // one that cannot be created if `options.load` is not empty.
  static absl::StatusOr<std::unique_ptr<WeightDirectory>> Open(
      const WeightOptions& options);

  WeightDirectory(std::string root, const WeightOptions& options);

  const DirectoryLayout& layout() const { return layout_; }
  DirectoryMonitor& monitor() { return monitor_; }

  // Returns the names, unsorted. Reads only the entries that are new.
  absl::StatusOr<std::vector<std::string>> ListNames();

  // Destroying the result before CommitUpload() aborts the upload.
  //
  // ResourceExhausted: the disk is full, or a limit is reached.
  absl::StatusOr<std::shared_ptr<WeightUpload>> BeginUpload(
      const std::string& name, const TensorSpec& spec);

  // Durably makes a complete upload the current version of its name, if
  // `check_precondition` succeeds. That runs under the directory lock.
  absl::Status CommitUpload(
      WeightUpload& upload,
      const std::function<absl::Status()>& check_precondition);

  // Durably removes a name, also on a full disk. Returns its version, or an
  // empty string if its entry could not be parsed.
  //
  // NotFound: the name has no entry.
  absl::StatusOr<std::string> DeleteName(absl::string_view name);

  // Removes abandoned uploads, and versions whose grace period has elapsed.
  void CollectGarbage();

  // Returns the unreferenced files, after removing them unless `mode` is
  // kDryRun.
  //
  // FailedPrecondition: a directory or an entry is missing or unreadable.
  absl::StatusOr<std::vector<UnreferencedFile>> PruneFiles(PruneMode mode);

  void CollectStats(WeightStats& stats) const;

 private:
  absl::Status CheckCountLimit(absl::string_view name) const;

  // Acquires the directory lock, and checks that the store is available.
  absl::StatusOr<File> LockForWriting() const;

  // Returns the versions that a put or a delete of `key` supersedes.
  absl::StatusOr<std::vector<VersionId>> ListSupersededVersions(
      const std::string& key) const;

  // Renames the version file, then the entry. Requires the directory lock.
  absl::Status PublishVersion(WeightUpload& upload, TemporaryFile& entry_file);

  const DirectoryLayout layout_;
  const WeightOptions options_;
  DirectoryMonitor monitor_{layout_};

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::string> name_by_key_
      ABSL_GUARDED_BY(mutex_);

  std::atomic<int64_t> uploading_bytes_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_DIRECTORY_H_
