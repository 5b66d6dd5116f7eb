#include "server/weights/store/weight_directory.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/base/status_macros.h"
#include "server/weights/store/garbage_collector.h"
#include "server/weights/store/name_entry.h"
#include "server/weights/store/store_errors.h"
#include "server/weights/store/tombstone.h"

namespace gemmd {
namespace {

absl::StatusOr<std::string> GetDefaultRoot() {
  const char* data_home = std::getenv("XDG_DATA_HOME");
  if (data_home != nullptr && *data_home == '/') {
    return absl::StrCat(data_home, "/gemmd/weights");
  }
  const char* home = std::getenv("HOME");
  if (home != nullptr) return absl::StrCat(home, "/.local/share/gemmd/weights");
  return absl::InvalidArgumentError(
      "neither XDG_DATA_HOME nor HOME is set; pass --weights-dir");
}

}  // namespace

absl::StatusOr<std::unique_ptr<WeightDirectory>> WeightDirectory::Open(
    const WeightOptions& options) {
  std::string root = options.directory;
  if (root.empty()) {
    GEMMD_ASSIGN_OR_RETURN(root, GetDefaultRoot());
  }
  auto directory = std::make_unique<WeightDirectory>(root, options);
  // Abandoned uploads may occupy the space that new directories need.
  directory->CollectGarbage();
  if (const absl::Status status = directory->layout_.CreateDirectories();
      !status.ok()) {
    // A read-only or full directory still serves reads, and a read-only volume
    // of checkpoints has no weights directory.
    const absl::Status list_status = ListDirectory(root).status();
    if (!list_status.ok() &&
        (options.load.empty() || !absl::IsNotFound(list_status))) {
      return absl::Status(
          status.code(),
          absl::StrCat(status.message(),
                       "; pass another directory to --weights-dir"));
    }
    spdlog::warn("puts will fail: {}", std::string(status.message()));
  }
  directory->monitor_.PollForChanges();
  return directory;
}

WeightDirectory::WeightDirectory(std::string root, const WeightOptions& options)
    : layout_(std::move(root)), options_(options) {}

absl::StatusOr<std::vector<std::string>> WeightDirectory::ListNames() {
  GEMMD_ASSIGN_OR_RETURN(const auto keys, layout_.ListEntryKeys());
  std::vector<std::string> names;
  const absl::MutexLock lock(&mutex_);
  auto cached_names = std::exchange(name_by_key_, {});
  for (const std::string& key : keys) {
    std::string& name = cached_names[key];
    if (name.empty()) {
      const absl::StatusOr<WeightInfo> entry = monitor_.ReadEntry(key);
      if (absl::IsUnavailable(entry.status())) return entry.status();
      if (!entry.ok()) continue;
      name = entry->name;
    }
    names.push_back(name);
    name_by_key_.emplace(key, std::move(name));
  }
  return names;
}

absl::Status WeightDirectory::CheckCountLimit(absl::string_view name) const {
  if (monitor_.entry_count() < options_.max_count ||
      PathExists(layout_.GetEntryPath(HashWeightName(name)))) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the weights directory holds %d weights, and --max-weights is %d; raise "
      "it, or delete weights",
      monitor_.entry_count(), options_.max_count));
}

absl::StatusOr<std::shared_ptr<WeightUpload>> WeightDirectory::BeginUpload(
    const std::string& name, const TensorSpec& spec) {
  // This may be the retry of a put whose replica was killed.
  RemoveAbandonedUploads(layout_);
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(layout_.CreateDirectories()));
  GEMMD_RETURN_IF_ERROR(CheckCountLimit(name));
  const int64_t bytes = GetByteCount(spec);
  const int64_t required_bytes =
      (uploading_bytes_ += bytes) + monitor_.version_bytes();
  const std::shared_ptr<void> reservation(
      nullptr, [this, bytes](void*) { uploading_bytes_ -= bytes; });
  if (options_.max_disk_bytes > 0 && required_bytes > options_.max_disk_bytes) {
    return MakeStoreFullError(absl::StrFormat(
        "it would hold %d bytes including superseded versions, and "
        "--max-weights-bytes is %d",
        required_bytes, options_.max_disk_bytes));
  }
  GEMMD_ASSIGN_OR_RETURN(auto upload,
                         WeightUpload::Create(layout_, name, spec));
  return std::shared_ptr<WeightUpload>(
      upload.release(),
      [reservation](WeightUpload* pointer) { delete pointer; });
}

absl::StatusOr<File> WeightDirectory::LockForWriting() const {
  absl::StatusOr<File> lock = layout_.AcquireLock();
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(lock.status()));
  GEMMD_RETURN_IF_ERROR(layout_.CheckAvailability());
  return lock;
}

absl::StatusOr<std::vector<VersionId>> WeightDirectory::ListSupersededVersions(
    const std::string& key) const {
  const absl::StatusOr<WeightInfo> entry = layout_.ReadEntry(key);
  if (entry.ok()) return std::vector<VersionId>{{key, entry->version}};
  if (!absl::IsDataLoss(entry.status())) return std::vector<VersionId>();
  // A corrupt entry may refer to any version of its key.
  GEMMD_ASSIGN_OR_RETURN(auto ids, layout_.ListVersions());
  std::erase_if(ids, [&](const VersionId& id) { return id.key != key; });
  return ids;
}

absl::Status WeightDirectory::CommitUpload(
    WeightUpload& upload,
    const std::function<absl::Status()>& check_precondition) {
  GEMMD_RETURN_IF_ERROR(upload.Finalize());
  const WeightInfo& weight = upload.weight();
  GEMMD_ASSIGN_OR_RETURN(const auto entry_file, TemporaryFile::Create(layout_));
  GEMMD_RETURN_IF_ERROR(
      TranslateWriteError(entry_file->file().Write(SerializeEntry(weight))));
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(entry_file->file().Sync()));

  GEMMD_ASSIGN_OR_RETURN(const File lock, LockForWriting());
  GEMMD_RETURN_IF_ERROR(check_precondition());
  GEMMD_RETURN_IF_ERROR(CheckCountLimit(weight.name));
  // Tombstones come first, so a crash cannot leak the old version. If the entry
  // is then not replaced, the garbage collector discards them.
  GEMMD_ASSIGN_OR_RETURN(const auto superseded_ids,
                         ListSupersededVersions(HashWeightName(weight.name)));
  for (const VersionId& id : superseded_ids) {
    if (id.version == weight.version) continue;
    GEMMD_RETURN_IF_ERROR(TranslateWriteError(WriteTombstone(layout_, id)));
  }
  return PublishVersion(upload, *entry_file);
}

absl::Status WeightDirectory::PublishVersion(WeightUpload& upload,
                                             TemporaryFile& entry_file) {
  const WeightInfo& weight = upload.weight();
  const std::string key = HashWeightName(weight.name);
  const std::string version_path =
      layout_.GetVersionPath({key, weight.version});
  const std::string entry_path = layout_.GetEntryPath(key);
  const bool is_new_version = !PathExists(version_path);
  const bool is_new_name = !PathExists(entry_path);
  GEMMD_RETURN_IF_ERROR(upload.temporary_file().RenameAtomically(version_path));
  // The version file must be durable before an entry refers to it.
  absl::Status status = TranslateWriteError(SyncPath(layout_.versions()));
  if (status.ok()) {
    rmdir(entry_path.c_str());  // rename() cannot replace a directory.
    status = entry_file.RenameAtomically(entry_path);
  }
  if (!status.ok()) {
    if (is_new_version) {
      RemoveStoreFile(version_path, "its put failed").IgnoreError();
    }
    return status;
  }
  if (is_new_version) monitor_.AddVersionBytes(GetByteCount(weight.spec));
  if (is_new_name) monitor_.AddEntryCount(1);
  return TranslateWriteError(SyncPath(layout_.names()));
}

absl::StatusOr<std::string> WeightDirectory::DeleteName(
    absl::string_view name) {
  const std::string key = HashWeightName(name);
  const std::string entry_path = layout_.GetEntryPath(key);
  if (const absl::Status status = layout_.ReadEntry(key).status();
      absl::IsNotFound(status) || absl::IsUnavailable(status)) {
    return status;
  }
  GEMMD_ASSIGN_OR_RETURN(const File lock, LockForWriting());
  const absl::StatusOr<WeightInfo> entry = layout_.ReadEntry(key);
  if (absl::IsNotFound(entry.status())) return entry.status();
  GEMMD_ASSIGN_OR_RETURN(const auto superseded_ids,
                         ListSupersededVersions(key));
  std::vector<VersionId> deferred_ids;  // The disk is full.
  for (const VersionId& id : superseded_ids) {
    const absl::Status status = WriteTombstone(layout_, id);
    if (absl::IsResourceExhausted(status)) {
      deferred_ids.push_back(id);
    } else {
      GEMMD_RETURN_IF_ERROR(TranslateWriteError(status));
    }
  }
  if (std::remove(entry_path.c_str()) != 0) {
    return TranslateWriteError(MakeFileError("remove", entry_path));
  }
  monitor_.AddEntryCount(-1);
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(SyncPath(layout_.names())));
  // Removing the entry has freed an inode and a block.
  for (const VersionId& id : deferred_ids) {
    if (WriteTombstone(layout_, id).ok()) continue;
    RemoveStoreFile(layout_.GetVersionPath(id),
                    "it was deleted, and the disk is too full for a tombstone")
        .IgnoreError();
  }
  return entry.ok() ? entry->version : std::string();
}

void WeightDirectory::CollectGarbage() {
  RemoveAbandonedUploads(layout_);
  // Wall-clock time, because it is compared with file timestamps.
  RemoveSupersededVersions(layout_,
                           absl::Now() - absl::Seconds(options_.grace_seconds));
}

absl::StatusOr<std::vector<UnreferencedFile>> WeightDirectory::PruneFiles(
    PruneMode mode) {
  // A dry run also works on a read-only directory, which cannot be locked.
  const absl::StatusOr<File> lock = layout_.AcquireLock();
  absl::StatusOr<Inventory> inventory = ScanDirectory(layout_);
  const absl::Status scan_status =
      inventory.ok() ? inventory->entry_read_status : inventory.status();
  if (!scan_status.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot determine which files are unreferenced, so none was removed: ",
        scan_status.message()));
  }
  if (mode == PruneMode::kRemove) {
    GEMMD_RETURN_IF_ERROR(TranslateWriteError(lock.status()));
    for (const UnreferencedFile& file : inventory->unreferenced_files) {
      GEMMD_RETURN_IF_ERROR(TranslateWriteError(
          RemoveStoreFile(absl::StrCat(layout_.root(), "/", file.path),
                          "it was unreferenced, and a prune was requested")));
    }
  }
  return std::move(inventory->unreferenced_files);
}

void WeightDirectory::CollectStats(WeightStats& stats) const {
  monitor_.CollectStats(stats);
  const int64_t remaining_bytes =
      options_.max_disk_bytes - monitor_.version_bytes();
  if (options_.max_disk_bytes > 0 && remaining_bytes < stats.disk_free_bytes) {
    stats.disk_capacity_bytes = options_.max_disk_bytes;
    stats.disk_free_bytes = std::max<int64_t>(remaining_bytes, 0);
  }
}

}  // namespace gemmd
