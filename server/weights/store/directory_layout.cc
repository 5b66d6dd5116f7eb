#include "server/weights/store/directory_layout.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status_macros.h"
#include "common/formats/safetensors.h"
#include "server/weights/store/name_entry.h"
#include "server/weights/store/store_errors.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

constexpr mode_t kDirectoryMode = 0770;
constexpr char kVersionSuffix[] = ".safetensors";

// Fits a header with the longest name and the highest rank.
constexpr int64_t kMaxHeaderBytes = 4096;

Metadata MakeVersionMetadata(absl::string_view version) {
  return {{"gemmd_format", kPlainWeightFormat},
          {"gemmd_xxh3", std::string(version)}};
}

bool IsEmptyOrMissing(const std::string& directory) {
  const auto filenames = ListDirectory(directory);
  return filenames.ok() ? filenames->empty()
                        : absl::IsNotFound(filenames.status());
}

// A file that is truncated, or is not a regular file, is corrupt. Any other
// read error may be transient.
absl::Status TranslateReadError(const absl::Status& status) {
  if (status.ok()) return status;
  return absl::IsDataLoss(status) || absl::IsInvalidArgument(status)
             ? absl::DataLossError(status.message())
             : MakeStoreOutageError(status.message());
}

}  // namespace

std::string FormatVersionFilename(const VersionId& id) {
  return absl::StrCat(id.version, "-", id.key, kVersionSuffix);
}

std::optional<VersionId> ParseVersionFilename(absl::string_view filename) {
  if (!absl::ConsumeSuffix(&filename, kVersionSuffix)) return std::nullopt;
  const std::vector<std::string> fields = absl::StrSplit(filename, '-');
  if (fields.size() != 2 || !IsHash(fields[0]) || !IsHash(fields[1])) {
    return std::nullopt;
  }
  return VersionId{.key = fields[1], .version = fields[0]};
}

std::string MakeVersionHeader(const WeightInfo& weight) {
  return MakeSafetensorsHeader(weight.name, weight.spec,
                               MakeVersionMetadata(weight.version));
}

std::string DirectoryLayout::GetEntryPath(absl::string_view key) const {
  return absl::StrCat(names(), "/", key);
}

std::string DirectoryLayout::GetVersionPath(const VersionId& id) const {
  return absl::StrCat(versions(), "/", FormatVersionFilename(id));
}

bool DirectoryLayout::IsUninitialized() const {
  if (is_initialized_) return false;
  if (!PathExists(names())) return IsEmptyOrMissing(versions());
  is_initialized_ = true;
  return false;
}

absl::Status DirectoryLayout::CreateDirectories() const {
  if (IsUninitialized()) GEMMD_RETURN_IF_ERROR(CreateDirectory(names()));
  GEMMD_RETURN_IF_ERROR(CheckDirectory(names()));
  if (!PathExists(versions()) && IsEmptyOrMissing(names())) {
    GEMMD_RETURN_IF_ERROR(CreateDirectory(versions()));
  }
  GEMMD_RETURN_IF_ERROR(CheckDirectory(versions()));
  GEMMD_RETURN_IF_ERROR(CreateDirectory(uploads()));
  return CreateDirectory(tombstones());
}

absl::Status DirectoryLayout::CheckDirectory(const std::string& path) const {
  if (IsUninitialized()) return absl::OkStatus();
  // Resolving "." also requires search permission.
  const absl::Status status = File::Open(path + "/.").status();
  if (status.ok()) return status;
  return MakeStoreOutageError(
      absl::IsNotFound(status)
          ? absl::StrCat(path,
                         " is missing; restore it, or create it empty if its "
                         "contents are lost")
          : std::string(status.message()));
}

absl::Status DirectoryLayout::CheckAvailability() const {
  GEMMD_RETURN_IF_ERROR(CheckDirectory(names()));
  return CheckDirectory(versions());
}

absl::StatusOr<File> DirectoryLayout::AcquireLock() const {
  GEMMD_ASSIGN_OR_RETURN(
      File lock, File::Open(root_ + "/lock", O_RDWR | O_CREAT, kFileMode));
  if (TEMP_FAILURE_RETRY(flock(lock.descriptor(), LOCK_EX)) == 0) return lock;
  return MakeFileError("lock", lock.path());
}

absl::StatusOr<std::vector<std::string>> DirectoryLayout::ListFilenames(
    const std::string& path) const {
  if (IsUninitialized()) return std::vector<std::string>();
  GEMMD_RETURN_IF_ERROR(CheckDirectory(path));
  auto filenames = ListDirectory(path);
  if (filenames.ok()) return filenames;
  return MakeStoreOutageError(filenames.status().message());
}

absl::StatusOr<std::vector<std::string>> DirectoryLayout::ListEntryKeys()
    const {
  return ListFilenames(names());
}

absl::StatusOr<std::vector<VersionId>> DirectoryLayout::ListVersions() const {
  GEMMD_ASSIGN_OR_RETURN(const auto filenames, ListFilenames(versions()));
  std::vector<VersionId> ids;
  for (const std::string& filename : filenames) {
    if (auto id = ParseVersionFilename(filename)) ids.push_back(*std::move(id));
  }
  return ids;
}

absl::StatusOr<std::string> DirectoryLayout::ReadEntryText(
    absl::string_view key) const {
  if (IsUninitialized()) return absl::NotFoundError(names() + " is missing");
  // NFS caches lookups until their directory is opened again.
  GEMMD_RETURN_IF_ERROR(CheckDirectory(names()));
  GEMMD_ASSIGN_OR_RETURN(const File file, OpenStoreFile(GetEntryPath(key)));
  absl::StatusOr<std::string> text = file.ReadHead(kMaxEntryBytes);
  GEMMD_RETURN_IF_ERROR(TranslateReadError(text.status()));
  return text;
}

absl::StatusOr<WeightInfo> DirectoryLayout::ReadEntry(
    absl::string_view key) const {
  GEMMD_ASSIGN_OR_RETURN(const std::string text, ReadEntryText(key));
  return ParseEntry(key, text);
}

absl::StatusOr<WeightFile> DirectoryLayout::ReadVersion(
    absl::string_view name, absl::string_view version) const {
  if (IsUninitialized()) return absl::NotFoundError(versions() + " is missing");
  const VersionId id = {HashWeightName(name), std::string(version)};
  GEMMD_ASSIGN_OR_RETURN(const File file, OpenStoreFile(GetVersionPath(id)));
  const absl::StatusOr<int64_t> file_bytes = file.GetSize();
  GEMMD_RETURN_IF_ERROR(TranslateReadError(file_bytes.status()));
  const absl::StatusOr<std::string> header = file.ReadHead(kMaxHeaderBytes);
  GEMMD_RETURN_IF_ERROR(TranslateReadError(header.status()));
  const absl::StatusOr<Safetensors> parsed =
      ParseSafetensors(*header, *file_bytes);
  if (!parsed.ok() || parsed->metadata != MakeVersionMetadata(version) ||
      parsed->tensors.size() != 1 ||
      !parsed->tensors[0].unsupported_dtype.empty()) {
    return absl::DataLossError(
        absl::StrCat(file.path(), " is not a valid version file of the format ",
                     kPlainWeightFormat));
  }
  const StoredTensor& tensor = parsed->tensors[0];
  return WeightFile{{std::string(name), std::string(version), tensor.spec},
                    file.path(),
                    tensor.offset};
}

absl::Status CreateDirectory(const std::string& path) {
  if (PathExists(path)) return absl::OkStatus();
  std::filesystem::path prefix;
  for (const auto& component : std::filesystem::path(path)) {
    prefix /= component;
    if (PathExists(prefix)) continue;
    if (mkdir(prefix.c_str(), kDirectoryMode) != 0 && errno != EEXIST) {
      return MakeFileError("create", prefix.native());
    }
    GEMMD_RETURN_IF_ERROR(SyncPath(prefix / ".."));
  }
  return absl::OkStatus();
}

absl::Status SyncPath(const std::string& path) {
  GEMMD_ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY | O_NONBLOCK));
  return file.Sync();
}

bool PathExists(const std::string& path) {
  return access(path.c_str(), F_OK) == 0;
}

}  // namespace gemmd
