#include "server/weights/store/garbage_collector.h"

#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/weights/store/tombstone.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

// A writer locks its temporary file after creating it and before extending it,
// so an empty file that is unlocked may still have a live writer.
constexpr absl::Duration kEmptyUploadRetention = absl::Minutes(1);

enum class Action : uint8_t { kRetain, kDiscardTombstone, kRemoveVersion };

void RemoveUploadIfAbandoned(const std::string& path) {
  const absl::StatusOr<File> file = File::Open(path, O_WRONLY | O_NONBLOCK);
  struct stat attributes = {};
  if (!file.ok() || fstat(file->descriptor(), &attributes) != 0) return;
  const absl::Duration age =
      absl::Now() - absl::TimeFromTimespec(attributes.st_mtim);
  if (attributes.st_size == 0 && age < kEmptyUploadRetention) return;
  if (flock(file->descriptor(), LOCK_EX | LOCK_NB) == 0) {
    RemoveStoreFile(path, "its writer has exited").IgnoreError();
  }
}

bool IsModifiedBefore(const std::string& path, absl::Time cutoff) {
  struct stat attributes = {};
  return stat(path.c_str(), &attributes) == 0 &&
         absl::TimeFromTimespec(attributes.st_mtim) < cutoff;
}

Action SelectAction(const DirectoryLayout& layout, const Tombstone& tombstone,
                    absl::Time cutoff) {
  const VersionId& id = tombstone.id;
  const absl::StatusOr<WeightInfo> entry = layout.ReadEntry(id.key);
  // An entry that cannot be parsed may refer to any version of its key.
  if (!entry.ok() && !absl::IsNotFound(entry.status())) return Action::kRetain;
  // The write was interrupted after its tombstone, or has since been reverted.
  if (entry.ok() && entry->version == id.version) {
    return Action::kDiscardTombstone;
  }
  const absl::StatusOr<bool> matches = MatchesVersionFile(layout, tombstone);
  if (!matches.ok()) return Action::kRetain;
  if (!*matches) return Action::kDiscardTombstone;
  // If the current version's file is lost, this may be the weight's last copy.
  if (entry.ok() &&
      !PathExists(layout.GetVersionPath({id.key, entry->version}))) {
    return Action::kRetain;
  }
  return IsModifiedBefore(tombstone.path, cutoff) ? Action::kRemoveVersion
                                                  : Action::kRetain;
}

void ApplyTombstone(const DirectoryLayout& layout, const Tombstone& tombstone,
                    absl::Time cutoff) {
  if (SelectAction(layout, tombstone, cutoff) == Action::kRetain) return;
  const absl::StatusOr<File> lock = layout.AcquireLock();
  if (!lock.ok()) return;
  // A put may have been in progress during the first evaluation.
  const Action action = SelectAction(layout, tombstone, cutoff);
  if (action == Action::kRetain) return;
  if (action == Action::kRemoveVersion) {
    const absl::Status status =
        RemoveStoreFile(layout.GetVersionPath(tombstone.id),
                        "it was deleted or replaced, and --weights-grace has "
                        "elapsed");
    if (!status.ok() || !SyncPath(layout.versions()).ok()) return;
  }
  unlink(tombstone.path.c_str());
}

}  // namespace

void RemoveAbandonedUploads(const DirectoryLayout& layout) {
  const auto filenames = ListDirectory(layout.uploads());
  if (!filenames.ok()) return;
  for (const std::string& filename : *filenames) {
    const std::string stem = filename.substr(0, kHashDigits);
    if (IsHash(stem) && filename == stem + kUploadSuffix) {
      RemoveUploadIfAbandoned(absl::StrCat(layout.uploads(), "/", filename));
    }
  }
}

void RemoveSupersededVersions(const DirectoryLayout& layout,
                              absl::Time cutoff) {
  const absl::StatusOr<std::vector<Tombstone>> tombstones =
      ListTombstones(layout);
  if (!tombstones.ok()) return;
  for (const Tombstone& tombstone : *tombstones) {
    ApplyTombstone(layout, tombstone, cutoff);
  }
}

absl::Status RemoveStoreFile(const std::string& path,
                             absl::string_view reason) {
  if (unlink(path.c_str()) != 0) return MakeFileError("remove", path);
  spdlog::info("removed {}: {}", path, std::string(reason));
  return absl::OkStatus();
}

}  // namespace gemmd
