#include "server/weights/store/checkpoints.h"

#include <spdlog/spdlog.h>

#include <bit>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/blocking_task_pool.h"
#include "common/base/status_macros.h"
#include "common/formats/checkpoint.h"
#include "common/formats/names.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

// One thread hashes more slowly than an NVMe drive reads.
constexpr int kHashThreadCount = 4;

struct LoadArgument {
  std::string prefix;
  std::string path;
};

// An existing path is not split, because a file name may contain "=".
LoadArgument ParseLoadArgument(const std::string& argument) {
  std::error_code ignored_error;
  const size_t separator_index = argument.find('=');
  if (separator_index == std::string::npos ||
      std::filesystem::exists(argument, ignored_error)) {
    return {.path = argument};
  }
  return {.prefix = argument.substr(0, separator_index),
          .path = argument.substr(separator_index + 1)};
}

absl::Status MakeLoadError(absl::string_view path, absl::string_view reason) {
  return absl::InvalidArgumentError(
      absl::StrFormat("cannot load %s: %s", path, reason));
}

absl::Status AddWeight(const StoredTensor& tensor, const std::string& name,
                       LoadedWeights& weights) {
  if (tensor.fortran_order || tensor.byte_order != std::endian::little) {
    return MakeLoadError(
        tensor.path,
        "it is in Fortran order or big-endian; use `gemmctl weights put`");
  }
  if (name.empty()) {
    return MakeLoadError(tensor.path,
                         "its tensor has no name; write NAME=PATH");
  }
  if (const absl::Status status = ValidateWeightName(name); !status.ok()) {
    return MakeLoadError(tensor.path, status.message());
  }
  const WeightFile file = {{name, "", tensor.spec}, tensor.path, tensor.offset};
  if (weights.emplace(name, file).second) return absl::OkStatus();
  return MakeLoadError(
      tensor.path, QuoteName(name) + " is already loaded; write PREFIX=PATH");
}

absl::Status ComputeVersion(WeightFile& file) {
  GEMMD_ASSIGN_OR_RETURN(WeightReader reader, WeightReader::Open(file));
  GEMMD_ASSIGN_OR_RETURN(file.info.version, reader.ComputeVersion());
  return absl::OkStatus();
}

// Adds `tensors` to `weights`, and hashes them in file order.
absl::Status AddTensors(const std::vector<StoredTensor>& tensors,
                        const std::string& prefix, LoadedWeights& weights) {
  for (const StoredTensor& tensor : tensors) {
    GEMMD_RETURN_IF_ERROR(AddWeight(tensor, prefix + tensor.name, weights));
  }
  std::vector<absl::Status> statuses(tensors.size());
  {
    BlockingTaskPool task_pool(kHashThreadCount);
    for (size_t i = 0; i < tensors.size(); ++i) {
      task_pool.Post([&status = statuses[i],
                      &file = weights.at(prefix + tensors[i].name)] {
        status = ComputeVersion(file);
      });
    }
  }
  for (const absl::Status& status : statuses) GEMMD_RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

// Adds the stored tensors of `argument` to `weights`, and returns its tied
// weights with the prefix applied to both names.
absl::StatusOr<std::vector<TiedWeight>> LoadCheckpoint(
    const std::string& argument, LoadedWeights& weights) {
  const auto [prefix, path] = ParseLoadArgument(argument);
  GEMMD_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpoint(path));
  for (const std::string& warning : checkpoint.warnings) {
    spdlog::warn("{}: {}", path, warning);
  }
  for (const auto& [name, reason] : checkpoint.skipped_tensors) {
    spdlog::warn("skipped {} of {}: {}", QuoteName(name), path, reason);
  }
  if (checkpoint.tensors.empty()) {
    return MakeLoadError(
        path, "it contains no vector or matrix of a supported dtype");
  }
  GEMMD_RETURN_IF_ERROR(AddTensors(checkpoint.tensors, prefix, weights));
  spdlog::info("loaded {} weights from {}", checkpoint.tensors.size(),
               argument);
  for (TiedWeight& tie : checkpoint.tied_weights) {
    tie.name.insert(0, prefix);
    tie.source.name.insert(0, prefix);
  }
  return std::move(checkpoint.tied_weights);
}

absl::Status AddTiedWeight(const TiedWeight& tie, LoadedWeights& weights) {
  if (const absl::Status status = ValidateWeightName(tie.name); !status.ok()) {
    return MakeLoadError(tie.source.path, status.message());
  }
  WeightFile file = weights.at(tie.source.name);
  file.info.name = tie.name;
  if (weights.emplace(tie.name, std::move(file)).second) {
    spdlog::info("tied {} to {}, according to {}", QuoteName(tie.name),
                 QuoteName(tie.source.name), tie.evidence);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoadedWeights> ReadCheckpoints(
    const std::vector<std::string>& sources) {
  LoadedWeights weights;
  std::vector<TiedWeight> tied_weights;
  for (const std::string& source : sources) {
    GEMMD_ASSIGN_OR_RETURN(const auto ties, LoadCheckpoint(source, weights));
    tied_weights.insert(tied_weights.end(), ties.begin(), ties.end());
  }
  // Ties come last, so that a tensor of any source takes precedence over them.
  for (const TiedWeight& tie : tied_weights) {
    GEMMD_RETURN_IF_ERROR(AddTiedWeight(tie, weights));
  }
  return weights;
}

}  // namespace gemmd
