#include "server/weights/store/weight_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "server/weights/store/store_errors.h"

namespace gemmd {
namespace {

// ENOENT from open() may refer to any component of `path`. This lookup is
// relative to a directory descriptor, so it is not affected by a concurrent
// rename of the directory.
bool IsAbsentFromDirectory(const std::filesystem::path& path) {
  const absl::StatusOr<File> directory = File::Open(path.parent_path() / ".");
  struct stat attributes = {};
  return directory.ok() &&
         fstatat(directory->descriptor(), path.filename().c_str(), &attributes,
                 AT_SYMLINK_NOFOLLOW) != 0 &&
         errno == ENOENT;
}

}  // namespace

std::string GetFileFingerprint(const std::string& path) {
  struct stat attributes = {};
  if (stat(path.c_str(), &attributes) != 0) return {};
  return absl::StrFormat("%d %d %d.%d %d.%d", attributes.st_ino,
                         attributes.st_size, attributes.st_mtim.tv_sec,
                         attributes.st_mtim.tv_nsec, attributes.st_ctim.tv_sec,
                         attributes.st_ctim.tv_nsec);
}

absl::StatusOr<File> OpenStoreFile(const std::string& path) {
  // Without O_NONBLOCK, opening a FIFO would block indefinitely.
  constexpr int kFlags = O_RDONLY | O_NONBLOCK;
  absl::StatusOr<File> file = File::Open(path, kFlags);
  if (absl::IsNotFound(file.status())) {
    if (IsAbsentFromDirectory(path)) return file;
    file = File::Open(path, kFlags);  // It may have been created concurrently.
  }
  if (file.ok()) return file;
  return MakeStoreOutageError(file.status().message());
}

WeightReader::WeightReader(const WeightFile& weight, File file)
    : weight_(weight), file_(std::move(file)), hasher_(weight.info.spec) {}

absl::StatusOr<WeightReader> WeightReader::Open(const WeightFile& weight) {
  absl::StatusOr<File> file = OpenStoreFile(weight.path);
  if (file.ok()) return WeightReader(weight, *std::move(file));
  if (!absl::IsNotFound(file.status())) return file.status();
  return MakeCorruptionError(weight.info.name, file.status().message());
}

absl::Status WeightReader::Read(int64_t offset, void* destination,
                                int64_t byte_count) {
  for (int64_t position = 0; position < byte_count;
       position += kHashChunkBytes) {
    char* chunk = static_cast<char*>(destination) + position;
    const int64_t chunk_bytes =
        std::min(kHashChunkBytes, byte_count - position);
    const absl::Status status =
        file_.ReadAt(weight_.offset + offset + position, chunk, chunk_bytes);
    if (absl::IsDataLoss(status)) {
      return MakeCorruptionError(weight_.info.name, status.message());
    }
    if (!status.ok()) return MakeStoreOutageError(status.message());
    if (offset + position != hashed_bytes_) continue;
    hasher_.Add(absl::string_view(chunk, chunk_bytes));
    hashed_bytes_ += chunk_bytes;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> WeightReader::ComputeVersion() {
  const int64_t total_bytes = GetByteCount(weight_.info.spec);
  std::string chunk(std::min(kHashChunkBytes, total_bytes - hashed_bytes_),
                    '\0');
  while (hashed_bytes_ < total_bytes) {
    GEMMD_RETURN_IF_ERROR(
        Read(hashed_bytes_, chunk.data(),
             std::min(kHashChunkBytes, total_bytes - hashed_bytes_)));
  }
  return hasher_.GetHexDigest();
}

absl::Status WeightReader::Verify() {
  GEMMD_ASSIGN_OR_RETURN(const std::string version, ComputeVersion());
  if (version == weight_.info.version) return absl::OkStatus();
  return MakeCorruptionError(weight_.info.name,
                             weight_.path + " fails its checksum");
}

}  // namespace gemmd
