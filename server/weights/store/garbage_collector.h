// Automatic removal of files from a weights directory. Every removal is logged,
// and a file whose state cannot be determined is retained. Every call blocks.
// Any number of replicas may collect and write concurrently.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_GARBAGE_COLLECTOR_H_
#define GEMMD_SERVER_WEIGHTS_STORE_GARBAGE_COLLECTOR_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "server/weights/store/directory_layout.h"

namespace gemmd {

// Removes the temporary files that no live process has locked.
void RemoveAbandonedUploads(const DirectoryLayout& layout);

// Removes the version files whose tombstones were written before `cutoff`, a
// wall-clock time, and discards the tombstones that no longer apply.
void RemoveSupersededVersions(const DirectoryLayout& layout, absl::Time cutoff);

// Unlinks `path`, and logs the removal with `reason`.
absl::Status RemoveStoreFile(const std::string& path, absl::string_view reason);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_GARBAGE_COLLECTOR_H_
