// The files of a weights directory. docs/weights.md specifies the format.
//
//   names/KEY                         an entry: a name and its current version
//   versions/VERSION-KEY.safetensors  an immutable version of that name
//   tombstones/FILENAME.FINGERPRINT   records a delete or replacement
//   uploads/RANDOM.part               an entry or a version being written
//   lock                              held to modify the first three
//
// KEY is the hash of a name, so no client input is ever part of a path.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_DIRECTORY_LAYOUT_H_
#define GEMMD_SERVER_WEIGHTS_STORE_DIRECTORY_LAYOUT_H_

#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/file.h"
#include "server/weights/store/weight_file.h"

namespace gemmd {

// Read and write access for the daemon's user and group, subject to the umask.
inline constexpr mode_t kFileMode = 0660;

inline constexpr char kUploadSuffix[] = ".part";

// Identifies a file in versions/.
struct VersionId {
  std::string key;
  std::string version;
};

std::string FormatVersionFilename(const VersionId& id);
std::optional<VersionId> ParseVersionFilename(absl::string_view filename);

// Returns the safetensors header of a version file. Its length does not depend
// on the value of `weight.version`.
std::string MakeVersionHeader(const WeightInfo& weight);

// A missing names/ or versions/ is a store outage, never an empty store, unless
// the store has never been created. Every call may block. Thread-safe.
class DirectoryLayout {
 public:
  explicit DirectoryLayout(std::string root) : root_(std::move(root)) {}

  const std::string& root() const { return root_; }
  std::string names() const { return root_ + "/names"; }
  std::string versions() const { return root_ + "/versions"; }
  std::string tombstones() const { return root_ + "/tombstones"; }
  std::string uploads() const { return root_ + "/uploads"; }
  std::string GetEntryPath(absl::string_view key) const;
  std::string GetVersionPath(const VersionId& id) const;

  // Durably creates the missing directories. Does not replace a lost names/ or
  // versions/ with an empty one, which would hide the loss.
  absl::Status CreateDirectories() const;

  // Unavailable: names/ or versions/ is missing or unreadable.
  absl::Status CheckAvailability() const;

  // Excludes all other writers, in any process, until the file is closed.
  absl::StatusOr<File> AcquireLock() const;

  // These return unsorted results, or Unavailable.
  absl::StatusOr<std::vector<std::string>> ListEntryKeys() const;
  absl::StatusOr<std::vector<VersionId>> ListVersions() const;

  // NotFound:           the directory is readable, and has no such file.
  // DataLoss:           the file is corrupt. Tensor data is not verified.
  // FailedPrecondition: the entry is in a later format.
  // Unavailable:        the directory or the file is unreadable.
  absl::StatusOr<std::string> ReadEntryText(absl::string_view key) const;
  absl::StatusOr<WeightInfo> ReadEntry(absl::string_view key) const;
  absl::StatusOr<WeightFile> ReadVersion(absl::string_view name,
                                         absl::string_view version) const;

 private:
  // True if names/ has been absent since this process started and there are no
  // versions, as on a read-only volume that holds only checkpoints.
  bool IsUninitialized() const;

  absl::Status CheckDirectory(const std::string& path) const;
  absl::StatusOr<std::vector<std::string>> ListFilenames(
      const std::string& path) const;

  const std::string root_;
  mutable std::atomic<bool> is_initialized_ = false;
};

// Durably creates the directory `path` and its missing parents.
absl::Status CreateDirectory(const std::string& path);

// Calls fsync on the file or directory `path`.
absl::Status SyncPath(const std::string& path);

bool PathExists(const std::string& path);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_DIRECTORY_LAYOUT_H_
