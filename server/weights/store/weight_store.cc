#include "server/weights/store/weight_store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "server/weights/store/name_entry.h"
#include "server/weights/store/store_errors.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

absl::Status MakeWeightNotFoundError(absl::string_view name) {
  return absl::NotFoundError(absl::StrFormat(
      "no weight is named %s; put it, or list the weights to see their names",
      QuoteText(name)));
}

}  // namespace

WeightStore::WeightStore(std::unique_ptr<WeightDirectory> directory,
                         LoadedWeights checkpoint_weights)
    : directory_(std::move(directory)),
      checkpoint_weights_(std::move(checkpoint_weights)) {}

absl::StatusOr<WeightInfo> WeightStore::ReadCurrentVersion(
    absl::string_view name) const {
  GEMMD_RETURN_IF_ERROR(ValidateWeightName(name));
  auto entry = directory_->monitor().ReadEntry(HashWeightName(name));
  if (absl::IsDataLoss(entry.status())) {
    return MakeCorruptionError(name, entry.status().message());
  }
  if (!absl::IsNotFound(entry.status())) return entry;
  const auto checkpoint = checkpoint_weights_.find(name);
  if (checkpoint == checkpoint_weights_.end()) {
    return MakeWeightNotFoundError(name);
  }
  return checkpoint->second.info;
}

absl::StatusOr<WeightFile> WeightStore::LocateVersion(
    const WeightInfo& current, absl::string_view version) const {
  const std::string& name = current.name;
  if (version.empty()) version = current.version;
  auto file = directory_->layout().ReadVersion(name, version);
  if (file.ok()) return file;
  const auto checkpoint = checkpoint_weights_.find(name);
  if (checkpoint != checkpoint_weights_.end() &&
      checkpoint->second.info.version == version) {
    return checkpoint->second;
  }
  if (absl::IsUnavailable(file.status())) return file;
  if (absl::IsNotFound(file.status()) && version != current.version) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the weight %s has no version %s; pin its current version, %s, or none",
        QuoteText(name), version, current.version));
  }
  return MakeCorruptionError(name, file.status().message());
}

absl::StatusOr<WeightFile> WeightStore::FindFile(absl::string_view name,
                                                 absl::string_view version) {
  if (!version.empty() && !IsHash(version)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the weight %s has no version %s; pin the %d hex digits from a reply",
        QuoteText(name), QuoteText(version), kHashDigits));
  }
  const absl::StatusOr<WeightInfo> current = ReadCurrentVersion(name);
  absl::StatusOr<WeightFile> file =
      current.ok() ? LocateVersion(*current, version) : current.status();
  if (absl::IsUnavailable(file.status())) return file;
  if (current.ok() && absl::IsDataLoss(file.status())) {
    return RecordCorruption({.info = *current}, file.status());
  }
  if (file.ok()) file->fingerprint = GetFileFingerprint(file->path);
  const absl::MutexLock lock(&mutex_);
  const auto record = corruption_records_.find(name);
  if (record == corruption_records_.end()) return file;
  if (file.ok() && record->second.fingerprint == file->fingerprint) {
    return record->second.status;
  }
  if (version.empty()) corruption_records_.erase(record);
  return file;
}

absl::StatusOr<WeightPage> WeightStore::ListWeights(
    absl::string_view prefix, absl::string_view page_token, int page_size) {
  GEMMD_ASSIGN_OR_RETURN(const auto stored_names, directory_->ListNames());
  // Holds up to `page_size` + 1 names; the extra one indicates a next page.
  std::set<absl::string_view> names;
  const auto add_candidate = [&](absl::string_view name) {
    if (name <= page_token || !absl::StartsWith(name, prefix)) return;
    names.insert(name);
    if (std::ssize(names) > page_size + 1) names.erase(*names.rbegin());
  };
  for (const std::string& name : stored_names) add_candidate(name);
  for (const auto& [name, file] : checkpoint_weights_) add_candidate(name);

  WeightPage page;
  if (std::ssize(names) > page_size) {
    names.erase(*names.rbegin());
    page.next_page_token = std::string(*names.rbegin());
  }
  for (const absl::string_view name : names) {
    absl::StatusOr<WeightInfo> weight = ReadCurrentVersion(name);
    if (absl::IsUnavailable(weight.status())) return weight.status();
    if (weight.ok()) page.weights.push_back(*std::move(weight));
  }
  return page;
}

absl::Status WeightStore::CheckNoOverwrite(const WeightInfo& weight) const {
  absl::StatusOr<WeightInfo> current = ReadCurrentVersion(weight.name);
  if (absl::IsNotFound(current.status())) return absl::OkStatus();
  if (absl::IsDataLoss(current.status())) {
    // A corrupt entry may refer to any version file of its key.
    const std::string key = HashWeightName(weight.name);
    GEMMD_ASSIGN_OR_RETURN(const auto ids, directory_->layout().ListVersions());
    current = weight;
    for (const VersionId& id : ids) {
      if (id.key == key && id.version != weight.version) {
        current->version = id.version;
      }
    }
  }
  if (!current.ok() || current->version == weight.version) {
    return current.status();
  }
  return absl::AlreadyExistsError(absl::StrFormat(
      "the weight %s exists with different contents, version %s; choose "
      "another name or prefix, or overwrite it",
      QuoteText(weight.name), current->version));
}

absl::Status WeightStore::CommitUpload(WeightUpload& upload,
                                       OverwritePolicy policy) {
  return directory_->CommitUpload(upload, [&] {
    return policy == OverwritePolicy::kKeep ? CheckNoOverwrite(upload.weight())
                                            : absl::OkStatus();
  });
}

absl::StatusOr<std::string> WeightStore::DeleteWeight(absl::string_view name) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightName(name));
  absl::StatusOr<std::string> version = directory_->DeleteName(name);
  if (!absl::IsNotFound(version.status())) return version;
  if (!checkpoint_weights_.contains(name)) return MakeWeightNotFoundError(name);
  return absl::FailedPreconditionError(absl::StrFormat(
      "the weight %s comes from --load, which is read-only; restart the daemon "
      "without it",
      QuoteText(name)));
}

absl::Status WeightStore::RecordCorruption(const WeightFile& file,
                                           absl::Status read_status) {
  if (!absl::IsDataLoss(read_status)) return read_status;
  const absl::MutexLock lock(&mutex_);
  if (corruption_records_
          .insert_or_assign(file.info.name,
                            CorruptionRecord{file.fingerprint, read_status})
          .second) {
    spdlog::error("{}", std::string(read_status.message()));
  }
  return read_status;
}

void WeightStore::RecheckCorruption() {
  directory_->monitor().RecheckEntries();
  std::vector<std::string> names;
  {
    const absl::MutexLock lock(&mutex_);
    for (const auto& [name, record] : corruption_records_) {
      names.push_back(name);
    }
  }
  for (const std::string& name : names) FindFile(name, "").IgnoreError();
}

void WeightStore::UpdateInventory() {
  for (const std::string& name : directory_->monitor().UpdateInventory()) {
    FindFile(name, "").IgnoreError();  // Records the missing version file.
  }
  RecheckCorruption();
}

void WeightStore::CollectStats(WeightStats& stats) const {
  directory_->CollectStats(stats);
  stats.stored_count += std::ssize(checkpoint_weights_);
  const absl::MutexLock lock(&mutex_);
  stats.corrupt_count += std::ssize(corruption_records_);
}

}  // namespace gemmd
