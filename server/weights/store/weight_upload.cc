#include "server/weights/store/weight_upload.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "server/weights/store/store_errors.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {

absl::StatusOr<std::unique_ptr<TemporaryFile>> TemporaryFile::Create(
    const DirectoryLayout& layout) {
  absl::BitGen random;
  const std::string path = absl::StrFormat("%s/%016x%016x%s", layout.uploads(),
                                           random(), random(), kUploadSuffix);
  absl::StatusOr<File> file =
      File::Open(path, O_WRONLY | O_CREAT | O_EXCL, kFileMode);
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(file.status()));
  auto temporary_file = std::make_unique<TemporaryFile>(*std::move(file));
  if (flock(temporary_file->file().descriptor(), LOCK_EX) != 0) {
    return TranslateWriteError(MakeFileError("lock", path));
  }
  return temporary_file;
}

// The path is never reused, so the unlink has no effect after a rename.
TemporaryFile::~TemporaryFile() { unlink(file_.path().c_str()); }

absl::Status TemporaryFile::RenameAtomically(const std::string& path) {
  if (std::rename(file_.path().c_str(), path.c_str()) != 0) {
    return TranslateWriteError(MakeFileError("write", path));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<WeightUpload>> WeightUpload::Create(
    const DirectoryLayout& layout, const std::string& name,
    const TensorSpec& spec) {
  WeightInfo weight = {name, std::string(kHashDigits, '0'), spec};
  const std::string header = MakeVersionHeader(weight);
  GEMMD_ASSIGN_OR_RETURN(auto temporary_file, TemporaryFile::Create(layout));
  File& file = temporary_file->file();
  const int64_t file_bytes = std::ssize(header) + GetByteCount(spec);
  if (TEMP_FAILURE_RETRY(fallocate(file.descriptor(), 0, 0, file_bytes)) != 0 &&
      errno != EOPNOTSUPP) {
    return TranslateWriteError(MakeFileError("extend", file.path()));
  }
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(file.Write(header)));
  return std::make_unique<WeightUpload>(std::move(weight),
                                        std::move(temporary_file));
}

WeightUpload::WeightUpload(WeightInfo weight,
                           std::unique_ptr<TemporaryFile> file)
    : weight_(std::move(weight)),
      temporary_file_(std::move(file)),
      hasher_(weight_.spec) {}

absl::Status WeightUpload::Append(absl::string_view bytes) {
  received_bytes_ += std::ssize(bytes);
  if (received_bytes_ > GetByteCount(weight_.spec)) {
    return MakeSizeMismatchError();
  }
  hasher_.Add(bytes);
  File& file = temporary_file_->file();
  GEMMD_RETURN_IF_ERROR(TranslateWriteError(file.Write(bytes)));
  // Overlaps writeback with the transfer. The fsync in Finalize() reports any
  // failure.
  constexpr int64_t kFlushBytes = 8 << 20;
  for (; flushed_bytes_ + kFlushBytes <= received_bytes_;
       flushed_bytes_ += kFlushBytes) {
    sync_file_range(file.descriptor(), flushed_bytes_, kFlushBytes,
                    SYNC_FILE_RANGE_WRITE);
  }
  return absl::OkStatus();
}

absl::Status WeightUpload::Finalize() {
  if (received_bytes_ != GetByteCount(weight_.spec)) {
    return MakeSizeMismatchError();
  }
  weight_.version = hasher_.GetHexDigest();
  File& file = temporary_file_->file();
  if (lseek(file.descriptor(), 0, SEEK_SET) != 0) {
    return TranslateWriteError(MakeFileError("rewind", file.path()));
  }
  GEMMD_RETURN_IF_ERROR(
      TranslateWriteError(file.Write(MakeVersionHeader(weight_))));
  return TranslateWriteError(file.Sync());
}

absl::Status WeightUpload::MakeSizeMismatchError() const {
  return absl::InvalidArgumentError(absl::StrFormat(
      "data has %d bytes, expected %d for the weight %s, %s; send contiguous "
      "rows, or correct dims or dtype",
      received_bytes_, GetByteCount(weight_.spec), QuoteText(weight_.name),
      ToString(weight_.spec)));
}

}  // namespace gemmd
