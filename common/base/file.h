// An RAII file descriptor whose errors include the file path.

#ifndef GEMMD_COMMON_BASE_FILE_H_
#define GEMMD_COMMON_BASE_FILE_H_

#include <fcntl.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmd {

// Returns the error in `errno`: "cannot <action> <path>: <cause>". It is never
// Unavailable, which means that the device is lost.
absl::Status MakeFileError(absl::string_view action, absl::string_view path);

// Every method may block. The const methods are thread-safe.
class File {
 public:
  // Takes the arguments of open(2).
  static absl::StatusOr<File> Open(std::string path, int flags = O_RDONLY,
                                   mode_t mode = 0666);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& path() const { return path_; }

  // InvalidArgument: the file is a directory, a pipe or a device.
  absl::StatusOr<int64_t> GetSize() const;

  // DataLoss: the file is shorter than `offset + bytes`.
  absl::Status ReadAt(int64_t offset, void* destination, int64_t bytes) const;

  // Returns the first `max_bytes`, or all of a shorter file.
  absl::StatusOr<std::string> ReadHead(int64_t max_bytes) const;

  // Maps a range that lies within the file. The mapping outlives this object.
  absl::StatusOr<std::shared_ptr<const char>> Map(int64_t offset,
                                                  int64_t bytes) const;

  // Writes all of `bytes` at the current position.
  absl::Status Write(absl::string_view bytes);

  absl::Status Sync();

 private:
  File(std::string path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::string path_;
  int descriptor_;
};

// Returns the contents of a small file.
//
// InvalidArgument: the file is larger than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     int64_t max_bytes);

// Returns the entry names of a directory in unspecified order, excluding names
// that start with a dot.
absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path);

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_FILE_H_
