#include "client/cli/commands.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/progress_bar.h"
#include "common/base/status_macros.h"
#include "common/formats/checkpoint.h"
#include "common/formats/names.h"
#include "common/formats/quantization_detection.h"
#include "common/formats/tensor_file.h"
#include "common/tensor/convert.h"

namespace gemmd::cli {
namespace {

std::string DescribeSource(const std::string& path) { return path; }
std::string DescribeSource(const StoredTensor& tensor) {
  return absl::StrFormat("\"%s\" of %s", absl::Utf8SafeCHexEscape(tensor.name),
                         tensor.path);
}

// `source` is a path, or a tensor of a checkpoint.
absl::StatusOr<LoadedTensor> LoadAndConvertTensor(const auto& source,
                                                  std::optional<DType> dtype) {
  GEMMD_ASSIGN_OR_RETURN(LoadedTensor loaded, LoadTensor(source));
  if (!dtype || *dtype == loaded.view.spec.dtype) return loaded;
  absl::StatusOr<Tensor> converted = ConvertTensor(loaded.view, *dtype);
  if (!converted.ok()) {
    return absl::Status(
        converted.status().code(),
        absl::StrCat("cannot apply --dtype to ", DescribeSource(source), ": ",
                     converted.status().message()));
  }
  const auto tensor = std::make_shared<Tensor>(*std::move(converted));
  return LoadedTensor{tensor->view(), tensor};
}

// Loads input files, and owns the memory of the views that it returns.
class InputLoader {
 public:
  absl::StatusOr<TensorView> ReadTensor(const std::string& path,
                                        std::optional<DType> dtype = {}) {
    GEMMD_ASSIGN_OR_RETURN(loaded_tensors_.emplace_back(),
                           LoadAndConvertTensor(path, dtype));
    return loaded_tensors_.back().view;
  }

  absl::StatusOr<client::Operand> ReadOperand(const std::string& argument,
                                              std::optional<DType> dtype = {}) {
    if (argument.empty()) return client::Operand();
    if (absl::StartsWith(argument, "@"))
      return client::WeightRef{argument.substr(1)};
    return ReadTensor(argument, dtype);
  }

 private:
  std::vector<LoadedTensor> loaded_tensors_;
};

absl::StatusOr<client::MatmulRequest> ReadRequest(const MatmulFlags& flags,
                                                  InputLoader& loader) {
  client::MatmulRequest request = {.options = flags.options};
  GEMMD_ASSIGN_OR_RETURN(request.a, loader.ReadTensor(flags.a, flags.dtype));
  GEMMD_ASSIGN_OR_RETURN(request.b, loader.ReadOperand(flags.b, flags.dtype));
  GEMMD_ASSIGN_OR_RETURN(request.bias, loader.ReadOperand(flags.bias));
  GEMMD_ASSIGN_OR_RETURN(request.scale_a, loader.ReadOperand(flags.scale_a));
  GEMMD_ASSIGN_OR_RETURN(request.scale_b, loader.ReadOperand(flags.scale_b));
  if (!flags.c.empty()) {
    GEMMD_ASSIGN_OR_RETURN(request.c, loader.ReadTensor(flags.c));
  }
  if (auto* weight = std::get_if<client::WeightRef>(&request.b)) {
    weight->version = flags.pinned_version;
  } else if (!flags.pinned_version.empty()) {
    return absl::InvalidArgumentError(
        "--pin needs a weight: specify B as @NAME");
  }
  return request;
}

absl::Status SaveOutput(const std::string& path, const std::string& name,
                        const Tensor& tensor) {
  GEMMD_RETURN_IF_ERROR(SaveTensor(path, name, tensor.view()));
  absl::PrintF("%s\t%s\n", path, ToString(tensor.spec()));
  return absl::OkStatus();
}

void PrintWeightInfo(const client::WeightInfo& weight) {
  absl::PrintF("%s\t%s\t%s\n", weight.name, ToString(weight.spec),
               weight.version);
}

absl::Status PutStoredTensor(client::Client& client, const std::string& name,
                             const StoredTensor& stored, const PutFlags& flags,
                             const client::CallOptions& options) {
  const bool is_integer =
      stored.spec.dtype == DType::kI8 || stored.spec.dtype == DType::kI32;
  GEMMD_ASSIGN_OR_RETURN(
      const LoadedTensor tensor,
      LoadAndConvertTensor(stored, is_integer ? std::nullopt : flags.dtype));
  const absl::Status status =
      client
          .Put(*flags.prefix + name, tensor.view,
               flags.overwrite ? client::IfExists::kReplace
                               : client::IfExists::kFail,
               options)
          .status();
  if (!absl::IsAlreadyExists(status)) return status;
  return absl::AlreadyExistsError(
      absl::StrCat(status.message(), " with --overwrite"));
}

void PrintCheckpointDiagnostics(const Checkpoint& checkpoint) {
  for (const std::string& warning : checkpoint.warnings) {
    absl::FPrintF(stderr, "warning: %s\n", warning);
  }
  for (const auto& [name, reason] : checkpoint.skipped_tensors) {
    absl::FPrintF(stderr, "skipped %s: %s\n", absl::Utf8SafeCHexEscape(name),
                  reason);
  }
  for (const TiedWeight& tie : checkpoint.tied_weights) {
    absl::FPrintF(stderr, "tied %s to %s, according to %s\n",
                  QuoteName(tie.name), QuoteName(tie.source.name),
                  tie.evidence);
  }
}

absl::Status PutCheckpoint(client::Client& client, const PutFlags& flags) {
  const std::string& path = flags.positional_args[0];
  GEMMD_ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(path));
  if (const auto scale_name =
          FindQuantizationTensor(checkpoint.tensors, ScaleOperands::kReject);
      scale_name && flags.dtype) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--dtype would convert the 8-bit tensors of ", path,
        " without applying the scales in \"", absl::CHexEscape(*scale_name),
        "\"; omit --dtype and pass them as scale_b, or dequantize the file"));
  }
  PrintCheckpointDiagnostics(checkpoint);
  if (checkpoint.tensors.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " contains no vector or matrix of a supported dtype"));
  }
  std::vector<std::pair<std::string, const StoredTensor*>> uploads;
  for (const StoredTensor& tensor : checkpoint.tensors) {
    uploads.emplace_back(tensor.name, &tensor);
  }
  for (const TiedWeight& tie : checkpoint.tied_weights) {
    uploads.emplace_back(tie.name, &tie.source);
  }
  {
    ProgressBar progress_bar;
    const double fraction_per_upload = 1 / static_cast<double>(uploads.size());
    double fraction = 0;
    for (const auto& [name, tensor] : uploads) {
      GEMMD_RETURN_IF_ERROR(
          PutStoredTensor(client, name, *tensor, flags,
                          progress_bar.MakeCallOptions(
                              fraction, fraction + fraction_per_upload)));
      fraction += fraction_per_upload;
    }
  }
  absl::PrintF("put %d weights, skipped %d\n", uploads.size(),
               checkpoint.skipped_tensors.size());
  return absl::OkStatus();
}

}  // namespace

absl::Status RunMatmulCommand(client::Client& client,
                              const MatmulFlags& flags) {
  const auto resolve_path = [](const std::string& path) {
    std::error_code ignored_error;  // SaveTensor() reports the cause.
    return weakly_canonical(std::filesystem::absolute(path, ignored_error),
                            ignored_error);
  };
  if (flags.options.top_k &&
      resolve_path(flags.indices) == resolve_path(flags.output)) {
    return absl::InvalidArgumentError(
        "--indices would overwrite the scores in --output; specify two files");
  }
  InputLoader loader;
  GEMMD_ASSIGN_OR_RETURN(const auto request, ReadRequest(flags, loader));
  GEMMD_ASSIGN_OR_RETURN(
      const auto result,
      client.Matmul(request, ProgressBar().MakeCallOptions()));
  GEMMD_RETURN_IF_ERROR(SaveOutput(flags.output, "d", result.d));
  if (!flags.options.top_k) return absl::OkStatus();
  return SaveOutput(flags.indices, "indices", result.indices);
}

absl::Status RunPutCommand(client::Client& client, const PutFlags& flags) {
  if (flags.positional_args.size() != (flags.prefix ? 1 : 2)) {
    return absl::InvalidArgumentError(
        "weights put takes NAME FILE, or --prefix PREFIX CHECKPOINT");
  }
  if (flags.prefix) return PutCheckpoint(client, flags);
  // Rejects a shard of a quantized checkpoint.
  GEMMD_RETURN_IF_ERROR(ReadCheckpoint(flags.positional_args[1]).status());
  GEMMD_ASSIGN_OR_RETURN(
      const auto tensor,
      LoadAndConvertTensor(flags.positional_args[1], flags.dtype));
  GEMMD_ASSIGN_OR_RETURN(
      const auto weight,
      client.Put(flags.positional_args[0], tensor.view,
                 client::IfExists::kReplace, ProgressBar().MakeCallOptions()));
  PrintWeightInfo(weight);
  return absl::OkStatus();
}

absl::Status RunGetCommand(client::Client& client,
                           const client::WeightRef& weight,
                           const std::string& output) {
  GEMMD_ASSIGN_OR_RETURN(const auto downloaded,
                         client.Get(weight, ProgressBar().MakeCallOptions()));
  return SaveOutput(output, weight.name, downloaded.tensor);
}

absl::Status RunListCommand(client::Client& client, const std::string& prefix) {
  GEMMD_ASSIGN_OR_RETURN(const auto weights, client.List(prefix));
  std::for_each(weights.begin(), weights.end(), PrintWeightInfo);
  return absl::OkStatus();
}

absl::Status RunDeleteCommand(client::Client& client,
                              const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    GEMMD_RETURN_IF_ERROR(client.Delete(name));
  }
  return absl::OkStatus();
}

absl::Status RunStatusCommand(client::Client& client) {
  GEMMD_ASSIGN_OR_RETURN(const auto status, client.Status());
  absl::PrintF("gemmd %s\ndevice: %s\n", status.version, status.device);
  for (const auto& [name, version] : status.libraries) {
    absl::PrintF("library %s: %s\n", name, version);
  }
  for (const auto& [name, limit] : status.limits) {
    absl::PrintF("limit %s: %d\n", name, limit);
  }
  for (const auto& [pool, usage] : status.memory) {
    absl::PrintF("memory %s: %d of %d MiB\n", pool, usage.used_bytes >> 20,
                 usage.budget_bytes >> 20);
  }
  return absl::OkStatus();
}

}  // namespace gemmd::cli
