// Reads a weight's elements from disk, and verifies them against its version.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_FILE_H_
#define GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_FILE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "common/formats/hasher.h"
#include "server/weights/store/weight.h"

namespace gemmd {

// A chunk of this size is still in the CPU cache when it is hashed.
inline constexpr int64_t kHashChunkBytes = 256 << 10;

struct WeightFile {
  WeightInfo info;
  std::string path;
  int64_t offset = 0;       // Of the first element, in bytes.
  std::string fingerprint;  // Of the file, taken before it is read.
};

// Returns the inode, size, mtime and ctime of `path`, or an empty string if
// stat fails. Only the ctime reveals that `cp -a` has overwritten a file in
// place.
std::string GetFileFingerprint(const std::string& path);

// Opens `path` for reading.
//
// NotFound:    its directory is readable, and does not contain it.
// Unavailable: any other failure, including a missing directory.
absl::StatusOr<File> OpenStoreFile(const std::string& path);

// Reads a weight's elements in any order. Sequential reads are hashed
// incrementally, so verification does not repeat them. Blocks; not thread-safe.
//
// DataLoss:    the file is missing or truncated, or fails its checksum.
// Unavailable: an I/O error, which may be transient.
class WeightReader {
 public:
  static absl::StatusOr<WeightReader> Open(const WeightFile& weight);

  // `offset` is in bytes, relative to the first element.
  absl::Status Read(int64_t offset, void* destination, int64_t byte_count);

  // Reads the bytes that are not yet hashed, and returns the computed version.
  absl::StatusOr<std::string> ComputeVersion();

  // Data from Read() is unverified until this succeeds.
  absl::Status Verify();

 private:
  WeightReader(const WeightFile& weight, File file);

  WeightFile weight_;
  File file_;
  Hasher hasher_;
  int64_t hashed_bytes_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_FILE_H_
