// A tombstone records that a delete or a put superseded one version file. It is
// the only thing that permits garbage collection of that file.
//
// It is an empty file, so a delete needs no data block. Its mtime starts the
// grace period. Its filename includes the fingerprint of the version file, so
// it does not apply to a copy that is later put again or restored from a
// backup.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_TOMBSTONE_H_
#define GEMMD_SERVER_WEIGHTS_STORE_TOMBSTONE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/weights/store/directory_layout.h"

namespace gemmd {

struct Tombstone {
  VersionId id;
  std::string path;
};

// Durably writes a tombstone for `id`, unless its version file is missing.
// Requires the directory lock.
absl::Status WriteTombstone(const DirectoryLayout& layout, const VersionId& id);

// Unavailable: tombstones/ exists, but is unreadable.
absl::StatusOr<std::vector<Tombstone>> ListTombstones(
    const DirectoryLayout& layout);

// Returns true if the version file exists, and is unmodified since `tombstone`
// was written.
//
// Unavailable: the version file is unreadable.
absl::StatusOr<bool> MatchesVersionFile(const DirectoryLayout& layout,
                                        const Tombstone& tombstone);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_TOMBSTONE_H_
