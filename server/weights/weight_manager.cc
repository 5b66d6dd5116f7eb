#include "server/weights/weight_manager.h"

#include <algorithm>
#include <optional>

#include "absl/memory/memory.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "common/tensor/options.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

constexpr absl::Duration kEvictionTimeout = absl::Seconds(10);
constexpr absl::Duration kPollPeriod = absl::Seconds(1);

absl::StatusOr<std::unique_ptr<WeightCache>> CreateCache(
    Backend& backend, int64_t capacity_bytes) {
  capacity_bytes = std::max(capacity_bytes, kWeightAlignment);
  absl::StatusOr<Buffer> memory =
      backend.AllocateMemory(MemorySpace::kDevice, capacity_bytes);
  if (memory.ok()) {
    return std::make_unique<WeightCache>(*std::move(memory), capacity_bytes,
                                         kEvictionTimeout);
  }
  return absl::Status(
      memory.status().code(),
      absl::StrFormat("cannot allocate %d bytes for the weight cache; lower "
                      "--weight-cache-bytes (%s)",
                      capacity_bytes, memory.status().message()));
}

absl::Status ValidateDims(const Dims& dims) {
  if (!dims.empty() && std::ranges::max(dims) <= kMaxDimension) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "dims is %s; expected a vector, a matrix or a batch of matrices, with no "
      "dimension above %d",
      ToString(dims), kMaxDimension));
}

}  // namespace

absl::StatusOr<std::unique_ptr<WeightManager>> WeightManager::Create(
    Backend& backend, const WeightOptions& options,
    const KernelTimesCallback& on_kernels) {
  GEMMD_ASSIGN_OR_RETURN(auto directory, WeightDirectory::Open(options));
  GEMMD_ASSIGN_OR_RETURN(auto checkpoint_weights,
                         ReadCheckpoints(options.load));
  Components components = {
      .store = std::make_unique<WeightStore>(std::move(directory),
                                             std::move(checkpoint_weights))};
  components.store->UpdateInventory();
  for (int i = 0; i < kWeightLoaderCount; ++i) {
    GEMMD_ASSIGN_OR_RETURN(
        components.loaders.emplace_back(),
        WeightLoader::Create(backend, GetMaxLoaderStagingBytes(backend.info()),
                             on_kernels));
  }
  GEMMD_ASSIGN_OR_RETURN(components.cache,
                         CreateCache(backend, options.cache_bytes));
  const absl::Duration collection_period = std::clamp(
      absl::Seconds(options.grace_seconds / 10), kPollPeriod, absl::Minutes(1));
  return absl::WrapUnique(
      new WeightManager(std::move(components), collection_period));
}

WeightManager::WeightManager(Components components,
                             absl::Duration collection_period)
    : store_(std::move(components.store)),
      cache_(std::move(components.cache)),
      cache_miss_handler_(*store_, *cache_, std::move(components.loaders)),
      poll_task_(kPollPeriod, [this] { PollDirectory(); }),
      collection_task_(collection_period, [this] { CollectGarbage(); }) {}

WeightStats WeightManager::stats() const {
  WeightStats stats;
  store_->CollectStats(stats);
  cache_->CollectStats(stats);
  return stats;
}

absl::StatusOr<WeightFile> WeightManager::DescribeWeight(
    absl::string_view name, absl::string_view version,
    absl::string_view seen_version) {
  absl::StatusOr<WeightFile> file = store_->FindFile(name, version);
  if (!absl::IsUnavailable(file.status())) return file;
  std::optional<WeightInfo> resident = cache_->FindWeightInfo(
      {.name = name, .version = version, .seen_version = seen_version});
  if (!resident) return file;
  return WeightFile{.info = *std::move(resident)};
}

absl::StatusOr<WeightReader> WeightManager::OpenVerifiedReader(
    const WeightFile& file) {
  absl::StatusOr<WeightReader> reader = WeightReader::Open(file);
  GEMMD_RETURN_IF_ERROR(store_->RecordCorruption(
      file, reader.ok() ? reader->Verify() : reader.status()));
  return reader;
}

absl::StatusOr<std::shared_ptr<WeightUpload>> WeightManager::BeginPut(
    const std::string& name, const TensorSpec& spec) {
  GEMMD_RETURN_IF_ERROR(ValidateWeightName(name));
  GEMMD_RETURN_IF_ERROR(ValidateDims(spec.dims));
  // The operand role is not known yet, so any one layout that fits suffices.
  const auto check_fit = [&](WeightUse use) {
    return cache_miss_handler_.PlanLoad({name, "", spec}, use).status();
  };
  if (!check_fit(WeightUse::kB).ok()) {
    GEMMD_RETURN_IF_ERROR(check_fit(spec.dims.size() == 1
                                        ? WeightUse::kEpilogueOperand
                                        : WeightUse::kTransposedB));
  }
  return store_->directory().BeginUpload(name, spec);
}

absl::Status WeightManager::FinishPut(WeightUpload& upload,
                                      OverwritePolicy policy) {
  GEMMD_RETURN_IF_ERROR(store_->CommitUpload(upload, policy));
  RefreshAfterWrite(upload.weight().name);
  return absl::OkStatus();
}

absl::StatusOr<std::string> WeightManager::DeleteWeight(
    absl::string_view name) {
  GEMMD_ASSIGN_OR_RETURN(std::string version, store_->DeleteWeight(name));
  RefreshAfterWrite(name);
  return version;
}

absl::StatusOr<std::vector<UnreferencedFile>> WeightManager::PruneFiles(
    PruneMode mode) {
  auto files = store_->directory().PruneFiles(mode);
  store_->UpdateInventory();
  return files;
}

void WeightManager::RefreshAfterWrite(absl::string_view name) {
  // The cached version is known to be stale, so an outage must not preserve it.
  if (!cache_miss_handler_.RefreshName(name).ok()) {
    cache_->SetCurrentVersion(name, "");
  }
  store_->RecheckCorruption();
}

void WeightManager::PollDirectory() {
  const bool has_changed = store_->directory().monitor().PollForChanges();
  if (is_refresh_pending_.exchange(false) || has_changed) RefreshCache();
}

void WeightManager::RefreshCache() {
  for (const std::string& name : cache_->ListNames()) {
    if (!cache_miss_handler_.RefreshName(name).ok()) is_refresh_pending_ = true;
  }
  store_->RecheckCorruption();
}

void WeightManager::CollectGarbage() {
  WeightDirectory& directory = store_->directory();
  directory.CollectGarbage();
  store_->UpdateInventory();
  // During an outage, a pinned call could not reload a superseded version.
  if (directory.layout().CheckAvailability().ok()) {
    cache_->EvictSupersededVersions();
  }
}

}  // namespace gemmd
