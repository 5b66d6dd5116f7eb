#include "server/weights/store/tombstone.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status_macros.h"
#include "common/formats/hasher.h"
#include "server/weights/store/store_errors.h"

namespace gemmd {
namespace {

std::string GetTombstonePath(const DirectoryLayout& layout, const VersionId& id,
                             absl::string_view fingerprint) {
  return absl::StrCat(layout.tombstones(), "/", FormatVersionFilename(id), ".",
                      Hasher(fingerprint).GetHexDigest());
}

}  // namespace

absl::Status WriteTombstone(const DirectoryLayout& layout,
                            const VersionId& id) {
  const std::string version_path = layout.GetVersionPath(id);
  // The new mtime distinguishes this file from earlier backups of it, and
  // starts the grace period for a format 1 daemon. The tombstone is valid
  // without it.
  if (utimensat(AT_FDCWD, version_path.c_str(), nullptr, 0) == 0) {
    SyncPath(version_path).IgnoreError();
  }
  const std::string fingerprint = GetFileFingerprint(version_path);
  if (fingerprint.empty()) return layout.CheckAvailability();
  GEMMD_RETURN_IF_ERROR(CreateDirectory(layout.tombstones()));
  GEMMD_ASSIGN_OR_RETURN(File file,
                         File::Open(GetTombstonePath(layout, id, fingerprint),
                                    O_WRONLY | O_CREAT | O_TRUNC, kFileMode));
  GEMMD_RETURN_IF_ERROR(file.Sync());
  return SyncPath(layout.tombstones());
}

absl::StatusOr<std::vector<Tombstone>> ListTombstones(
    const DirectoryLayout& layout) {
  std::vector<Tombstone> tombstones;
  const auto filenames = ListDirectory(layout.tombstones());
  if (absl::IsNotFound(filenames.status())) return tombstones;
  if (!filenames.ok())
    return MakeStoreOutageError(filenames.status().message());
  for (const std::string& filename : *filenames) {
    const std::string stem = std::filesystem::path(filename).stem();
    if (auto id = ParseVersionFilename(stem)) {
      tombstones.push_back(
          {*std::move(id), absl::StrCat(layout.tombstones(), "/", filename)});
    }
  }
  return tombstones;
}

absl::StatusOr<bool> MatchesVersionFile(const DirectoryLayout& layout,
                                        const Tombstone& tombstone) {
  // Opening the file also makes NFS revalidate its cached attributes.
  const absl::StatusOr<File> file =
      OpenStoreFile(layout.GetVersionPath(tombstone.id));
  if (absl::IsNotFound(file.status())) return false;
  GEMMD_RETURN_IF_ERROR(file.status());
  const std::string fingerprint = GetFileFingerprint(file->path());
  if (fingerprint.empty()) {
    return MakeStoreOutageError("cannot stat " + file->path());
  }
  return tombstone.path == GetTombstonePath(layout, tombstone.id, fingerprint);
}

}  // namespace gemmd
