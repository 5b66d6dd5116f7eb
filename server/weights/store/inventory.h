// A read-only scan that cross-checks names/, versions/ and tombstones/.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_INVENTORY_H_
#define GEMMD_SERVER_WEIGHTS_STORE_INVENTORY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/weights/store/directory_layout.h"

namespace gemmd {

// A version file that has no tombstone, and that no entry refers to or, being
// corrupt, may refer to.
struct UnreferencedFile {
  std::string path;  // Relative to the weights directory.
  int64_t size_bytes = 0;

  bool operator==(const UnreferencedFile&) const = default;
};

struct Inventory {
  int64_t version_bytes = 0;                         // Of all version files.
  std::vector<UnreferencedFile> unreferenced_files;  // Sorted by path.
  std::vector<std::string> unparsed_entry_keys;
  std::vector<std::string> names_without_version_file;
  // The first failure to read a file in names/. After one, `unreferenced_files`
  // may include a file that the unread entry refers to.
  absl::Status entry_read_status;
};

// Reads every entry. Unless the caller holds the directory lock, a version that
// is being committed may be reported as unreferenced.
//
// Unavailable: a directory is missing or unreadable.
absl::StatusOr<Inventory> ScanDirectory(const DirectoryLayout& layout);

int64_t SumFileSizes(const std::vector<UnreferencedFile>& files);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_INVENTORY_H_
