#include "common/formats/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/file.h"
#include "common/base/status_macros.h"
#include "common/formats/model_config.h"
#include "common/formats/names.h"
#include "common/formats/quantization_detection.h"
#include "common/formats/safetensors.h"
#include "common/formats/tensor_file.h"

namespace gemmd {
namespace {

namespace fs = std::filesystem;

constexpr char kDefaultFileName[] = "model.safetensors";
constexpr char kDefaultIndexName[] = "model.safetensors.index.json";
constexpr char kIndexSuffix[] = ".safetensors.index.json";

// The files of one checkpoint.
struct ShardSet {
  fs::path directory;
  std::set<std::string> file_names;
  std::string index_path;  // Empty if there is no index.
  ShardIndex index;
};

// An inaccessible path counts as missing; opening it reports the cause.
bool PathExists(const fs::path& path) {
  std::error_code ignored_error;
  return fs::exists(path, ignored_error);
}

absl::Status MakeQuantizationError(absl::string_view path,
                                   absl::string_view evidence) {
  return absl::UnimplementedError(absl::StrFormat(
      "cannot load %s: quantized checkpoints are not supported (%s); "
      "dequantize the model and save it in bf16, f16 or f32",
      path, evidence));
}

// Returns an empty config if `directory` has no config.json. Fails if the
// config or a side file declares quantization.
absl::StatusOr<ModelConfig> ReadUnquantizedConfig(const std::string& path,
                                                  const fs::path& directory) {
  ModelConfig config;
  if (const std::string config_path = directory / "config.json";
      PathExists(config_path)) {
    GEMMD_ASSIGN_OR_RETURN(const std::string text,
                           ReadFile(config_path, kMaxJsonBytes));
    absl::StatusOr<ModelConfig> parsed = ParseModelConfig(text);
    if (!parsed.ok())
      return MakeReadError(config_path, parsed.status().message());
    config = *std::move(parsed);
    if (!config.quantization_key.empty()) {
      const std::string& method = config.quantization_method;
      return MakeQuantizationError(
          path,
          absl::StrCat(
              config_path, " has ", config.quantization_key,
              method.empty() ? "" : " with quant_method " + QuoteName(method)));
    }
  }
  for (const char* file_name : kQuantizationFileNames) {
    if (const std::string side_path = directory / file_name;
        PathExists(side_path)) {
      return MakeQuantizationError(path, side_path + " exists");
    }
  }
  return config;
}

// `path` is an index or a tensor file.
absl::StatusOr<ShardSet> ResolveFile(const fs::path& path) {
  ShardSet shards = {.directory = path.parent_path()};
  if (path.extension() != ".json") {
    shards.file_names = {path.filename()};
    return shards;
  }
  GEMMD_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxJsonBytes));
  absl::StatusOr<ShardIndex> index = ParseShardIndex(text);
  if (!index.ok())
    return MakeReadError(path.native(), index.status().message());
  shards.index_path = path;
  shards.index = *std::move(index);
  for (const auto& entry : shards.index) shards.file_names.insert(entry.second);
  return shards;
}

// save_pretrained() deletes neither the index nor the model.safetensors of an
// earlier save, so a directory may contain both.
absl::StatusOr<ShardSet> ResolveDirectory(const fs::path& directory,
                                          const ModelConfig& config) {
  if (!config.weights_file_name.empty()) {
    return ResolveFile(directory / config.weights_file_name);
  }
  for (const char* name : {kDefaultFileName, kDefaultIndexName}) {
    if (PathExists(directory / name)) return ResolveFile(directory / name);
  }
  GEMMD_ASSIGN_OR_RETURN(const auto names, ListDirectory(directory));
  ShardSet shards = {.directory = directory};
  std::set<std::string> index_paths;
  for (const std::string& name : names) {
    if (absl::EndsWith(name, kIndexSuffix))
      index_paths.insert(directory / name);
    if (absl::EndsWith(name, kSafetensorsSuffix))
      shards.file_names.insert(name);
  }
  if (index_paths.size() == 1) return ResolveFile(*index_paths.begin());
  if (index_paths.empty() && !shards.file_names.empty()) return shards;
  return MakeReadError(
      directory.native(),
      index_paths.empty()
          ? "the directory has no .safetensors file; save the model with "
            "save_pretrained(safe_serialization=True)"
          : "the directory has several checkpoints; specify one of " +
                absl::StrJoin(index_paths, ", "));
}

// Warns of the indexes and tensor files that `shards` does not include.
absl::Status AppendIgnoredFileWarnings(const ShardSet& shards,
                                       std::vector<std::string>& warnings) {
  GEMMD_ASSIGN_OR_RETURN(auto names, ListDirectory(shards.directory));
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (absl::EndsWith(name, kIndexSuffix)
            ? shards.directory / name != shards.index_path
            : absl::EndsWith(name, kSafetensorsSuffix) &&
                  !shards.file_names.contains(name)) {
      warnings.push_back(absl::StrCat(
          "ignored ", QuoteName(name), " in favor of ",
          shards.index_path.empty() ? QuoteName(*shards.file_names.begin())
                                    : shards.index_path));
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateIndex(
    const ShardSet& shards,
    const absl::flat_hash_map<std::string, std::string>& shard_by_tensor) {
  for (const auto& [name, expected_shard] : shards.index) {
    const auto actual = shard_by_tensor.find(name);
    if (actual != shard_by_tensor.end() && actual->second == expected_shard)
      continue;
    return MakeReadError(
        shards.index_path,
        absl::StrFormat("it maps %s to %s, which does not contain that tensor; "
                        "save or download the checkpoint again",
                        QuoteName(name), QuoteName(expected_shard)));
  }
  return absl::OkStatus();
}

// Like Transformers, reads every tensor of each shard, also those that the
// index does not list. Of two tensors with one name, Transformers takes the
// later shard's whatever the index says; that is an error here.
absl::StatusOr<Checkpoint> ReadShards(const std::string& path,
                                      const ShardSet& shards) {
  Checkpoint checkpoint;
  absl::flat_hash_map<std::string, std::string> shard_by_tensor;
  for (const std::string& file_name : shards.file_names) {
    GEMMD_ASSIGN_OR_RETURN(TensorFileHeader header,
                           ReadTensorFileHeader(shards.directory / file_name));
    if (const auto key = FindQuantizationMetadataKey(header.metadata)) {
      return MakeQuantizationError(
          path, absl::StrCat("the metadata of ", QuoteName(file_name), " has ",
                             *key));
    }
    std::ranges::move(FindMetadataTies(header.metadata, header.tensors),
                      std::back_inserter(checkpoint.tied_weights));
    for (StoredTensor& tensor : header.tensors) {
      const auto [entry, is_new] =
          shard_by_tensor.emplace(tensor.name, file_name);
      if (!is_new) {
        return MakeReadError(
            path,
            absl::StrFormat("%s is in both %s and %s; specify one file, "
                            "or save the checkpoint again",
                            QuoteName(tensor.name), QuoteName(entry->second),
                            QuoteName(file_name)));
      }
      checkpoint.tensors.push_back(std::move(tensor));
    }
  }
  for (const TiedWeight& tie : checkpoint.tied_weights) {
    shard_by_tensor.emplace(tie.name, fs::path(tie.source.path).filename());
  }
  GEMMD_RETURN_IF_ERROR(ValidateIndex(shards, shard_by_tensor));
  if (const auto name =
          FindQuantizationTensor(checkpoint.tensors, ScaleOperands::kAllow)) {
    return MakeQuantizationError(path, "it has the tensor " + QuoteName(*name));
  }
  return checkpoint;
}

std::optional<std::string> GetSkipReason(const StoredTensor& tensor) {
  if (!tensor.unsupported_dtype.empty()) {
    return "its type is " + tensor.unsupported_dtype;
  }
  if (tensor.spec.dims.empty()) return "it has 0 dimensions";
  return std::nullopt;
}

// Removes the tensors that cannot be weights, and the ties that are redundant
// or have such a source.
Checkpoint RemoveUnloadableEntries(Checkpoint checkpoint) {
  absl::flat_hash_set<std::string> names;
  std::vector<StoredTensor> tensors;
  for (StoredTensor& tensor : checkpoint.tensors) {
    names.insert(tensor.name);
    if (const auto reason = GetSkipReason(tensor)) {
      checkpoint.skipped_tensors.push_back({tensor.name, *reason});
    } else {
      tensors.push_back(std::move(tensor));
    }
  }
  checkpoint.tensors = std::move(tensors);
  std::erase_if(checkpoint.tied_weights, [&](const TiedWeight& tie) {
    return GetSkipReason(tie.source) || !names.insert(tie.name).second;
  });
  return checkpoint;
}

void AppendConfigTies(const ModelConfig& config, Checkpoint& checkpoint) {
  // save_model() may store the head and omit the embedding, so the search
  // includes the metadata aliases.
  std::vector<StoredTensor> tensors = checkpoint.tensors;
  absl::flat_hash_map<std::string, StoredTensor> source_by_alias;
  for (const TiedWeight& tie : checkpoint.tied_weights) {
    tensors.push_back(tie.source);
    tensors.back().name = tie.name;
    source_by_alias.emplace(tie.name, tie.source);
  }
  for (TiedWeight& tie : FindConfigTies(config, tensors, checkpoint.warnings)) {
    const auto alias = source_by_alias.find(tie.source.name);
    if (alias != source_by_alias.end()) tie.source = alias->second;
    checkpoint.tied_weights.push_back(std::move(tie));
  }
}

absl::StatusOr<Checkpoint> ReadDirectory(const std::string& path) {
  GEMMD_ASSIGN_OR_RETURN(const ModelConfig config,
                         ReadUnquantizedConfig(path, path));
  GEMMD_ASSIGN_OR_RETURN(const ShardSet shards, ResolveDirectory(path, config));
  GEMMD_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadShards(path, shards));
  GEMMD_RETURN_IF_ERROR(AppendIgnoredFileWarnings(shards, checkpoint.warnings));
  AppendConfigTies(config, checkpoint);
  return checkpoint;
}

// `path` is an index or a tensor file.
absl::StatusOr<Checkpoint> ReadIndexOrFile(const std::string& path) {
  GEMMD_ASSIGN_OR_RETURN(const ShardSet shards, ResolveFile(path));
  const bool is_index = !shards.index_path.empty();
  if (!is_index) {
    GEMMD_ASSIGN_OR_RETURN(const auto header, ReadTensorFileHeader(path));
    if (!header.is_safetensors) return Checkpoint{.tensors = header.tensors};
  }
  const fs::path directory = shards.directory.empty() ? "." : shards.directory;
  GEMMD_ASSIGN_OR_RETURN(const ModelConfig config,
                         ReadUnquantizedConfig(path, directory));
  GEMMD_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadShards(path, shards));

  // A name that one file lacks may be in another, so config.json ties only the
  // weights of a complete checkpoint. An error in other files is irrelevant.
  const ShardSet model_shards =
      ResolveDirectory(directory, config).value_or(ShardSet());
  if (is_index || model_shards.file_names == shards.file_names) {
    AppendConfigTies(config, checkpoint);
  } else if (!model_shards.index_path.empty() &&
             std::ranges::includes(model_shards.file_names,
                                   shards.file_names)) {
    // The scales of this shard's values may be in another shard.
    const absl::Status status = ReadShards(path, model_shards).status();
    if (absl::IsUnimplemented(status)) return status;
  }
  return checkpoint;
}

}  // namespace

absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& path) {
  std::error_code ignored_error;  // Opening it as a file reports the cause.
  GEMMD_ASSIGN_OR_RETURN(Checkpoint checkpoint,
                         fs::is_directory(path, ignored_error)
                             ? ReadDirectory(path)
                             : ReadIndexOrFile(path));
  return RemoveUnloadableEntries(std::move(checkpoint));
}

}  // namespace gemmd
