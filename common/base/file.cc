#include "common/base/file.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"

namespace gemmd {

absl::Status MakeFileError(absl::string_view action, absl::string_view path) {
  const int error = errno;
  const absl::Status status =
      absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path));
  return absl::IsUnavailable(status) ? absl::InternalError(status.message())
                                     : status;
}

absl::StatusOr<File> File::Open(std::string path, int flags, mode_t mode) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (descriptor < 0) return MakeFileError("open", path);
  return File(std::move(path), descriptor);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<int64_t> File::GetSize() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) return MakeFileError("inspect", path_);
  if (S_ISREG(status.st_mode)) return status.st_size;
  return absl::InvalidArgumentError(absl::StrCat(
      path_, " is a directory, a pipe or a device; expected a regular file"));
}

absl::Status File::ReadAt(int64_t offset, void* destination,
                          int64_t bytes) const {
  for (int64_t completed_bytes = 0; completed_bytes < bytes;) {
    const ssize_t byte_count = TEMP_FAILURE_RETRY(
        pread(descriptor_, static_cast<char*>(destination) + completed_bytes,
              bytes - completed_bytes, offset + completed_bytes));
    if (byte_count < 0) return MakeFileError("read", path_);
    if (byte_count == 0) return absl::DataLossError(path_ + " is truncated");
    completed_bytes += byte_count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> File::ReadHead(int64_t max_bytes) const {
  GEMMD_ASSIGN_OR_RETURN(const int64_t size, GetSize());
  std::string head(std::min(size, max_bytes), '\0');
  GEMMD_RETURN_IF_ERROR(ReadAt(0, head.data(), std::ssize(head)));
  return head;
}

absl::StatusOr<std::shared_ptr<const char>> File::Map(int64_t offset,
                                                      int64_t bytes) const {
  const int64_t page_offset = offset % sysconf(_SC_PAGESIZE);
  const size_t length = std::max<int64_t>(page_offset + bytes, 1);
  void* mapping = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor_,
                       offset - page_offset);
  if (mapping == MAP_FAILED) return MakeFileError("map", path_);
  return std::shared_ptr<const char>(
      static_cast<const char*>(mapping) + page_offset,
      [mapping, length](const char*) { munmap(mapping, length); });
}

absl::Status File::Write(absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t byte_count =
        TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (byte_count < 0) return MakeFileError("write", path_);
    bytes.remove_prefix(byte_count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() {
  return fsync(descriptor_) == 0 ? absl::OkStatus()
                                 : MakeFileError("sync", path_);
}

absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     int64_t max_bytes) {
  GEMMD_ASSIGN_OR_RETURN(const File file, File::Open(path));
  GEMMD_ASSIGN_OR_RETURN(std::string text, file.ReadHead(max_bytes + 1));
  if (std::ssize(text) <= max_bytes) return text;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is longer than the limit of %d bytes; check the path",
                      path, max_bytes));
}

absl::StatusOr<std::vector<std::string>> ListDirectory(
    const std::string& path) {
  const auto close_directory = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close_directory)> directory(
      opendir(path.c_str()), close_directory);
  if (directory == nullptr) return MakeFileError("list", path);
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(directory.get());
    if (entry == nullptr) break;
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  if (errno != 0) return MakeFileError("list", path);
  return names;
}

}  // namespace gemmd
