#include "common/formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "common/formats/json.h"
#include "common/formats/names.h"

namespace gemmd {
namespace {

// In the order of DType.
constexpr const char* kDTypeNames[] = {"BF16",    "F16", "F32", "F64",
                                       "F8_E4M3", "I8",  "I32"};
static_assert(std::size(kDTypeNames) == kDTypes.size());

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr char kMetadataKey[] = "__metadata__";

// A header entry. Both offsets are relative to the start of the data section.
struct HeaderEntry {
  StoredTensor tensor;
  int64_t end_offset = 0;
};

std::optional<Dims> ParseNonNegativeIntegers(const Json& array) {
  if (!array.is_array()) return std::nullopt;
  Dims values;
  for (const Json& value : array) {
    if (!value.is_number_unsigned() || value.get<int64_t>() < 0) {
      return std::nullopt;
    }
    values.push_back(value.get<int64_t>());
  }
  return values;
}

absl::Status MakeTensorError(absl::string_view name, absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "its tensor %s %s; save or download it again", QuoteName(name), reason));
}

absl::StatusOr<HeaderEntry> ParseEntry(const std::string& name,
                                       const Json& json) {
  const Json& type = GetMember(json, "dtype");
  const std::optional<Dims> dims =
      ParseNonNegativeIntegers(GetMember(json, "shape"));
  const std::optional<Dims> range =
      ParseNonNegativeIntegers(GetMember(json, "data_offsets"));
  if (!type.is_string() || type.get<std::string>().empty() || !dims || !range ||
      range->size() != 2 || range->front() > range->back()) {
    return MakeTensorError(name, "lacks a valid dtype, shape or data_offsets");
  }
  HeaderEntry entry = {
      .tensor = {.name = name, .spec = {.dims = *dims}, .offset = (*range)[0]},
      .end_offset = (*range)[1]};
  const auto& type_name = type.get_ref<const std::string&>();
  const auto* dtype_entry =
      std::find(std::begin(kDTypeNames), std::end(kDTypeNames), type_name);
  if (dtype_entry == std::end(kDTypeNames)) {
    entry.tensor.unsupported_dtype = absl::CHexEscape(type_name.substr(0, 16));
    return entry;
  }
  entry.tensor.spec.dtype = kDTypes[dtype_entry - kDTypeNames];
  if (GetCheckedByteCount(entry.tensor.spec) !=
      entry.end_offset - entry.tensor.offset) {
    return MakeTensorError(name,
                           "has data_offsets that do not match its shape");
  }
  return entry;
}

// The tensors must cover [data_offset, file_bytes) without gaps or overlaps.
// Returns them sorted, with offsets relative to the start of the file.
absl::StatusOr<std::vector<StoredTensor>> ResolveOffsets(
    std::vector<HeaderEntry> entries, int64_t data_offset, int64_t file_bytes) {
  std::stable_sort(entries.begin(), entries.end(),
                   [](const HeaderEntry& a, const HeaderEntry& b) {
                     return std::tie(a.tensor.offset, a.end_offset) <
                            std::tie(b.tensor.offset, b.end_offset);
                   });
  const int64_t expected_bytes =
      entries.empty() ? 0 : entries.back().end_offset;
  const int64_t actual_bytes = file_bytes - data_offset;
  if (expected_bytes != actual_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "it has %d bytes of data, but its header describes %d; it is %s, so "
        "save or download it again",
        actual_bytes, expected_bytes,
        actual_bytes < expected_bytes ? "truncated" : "corrupt"));
  }
  std::vector<StoredTensor> tensors;
  int64_t previous_end = 0;
  for (HeaderEntry& entry : entries) {
    if (entry.tensor.offset != std::exchange(previous_end, entry.end_offset) ||
        previous_end > actual_bytes) {
      return MakeTensorError(entry.tensor.name,
                             "overlaps another or leaves a gap");
    }
    entry.tensor.offset += data_offset;
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

uint64_t ReadHeaderLength(absl::string_view file_prefix) {
  uint64_t length = 0;
  std::memcpy(&length, file_prefix.data(), kLengthBytes);
  return length;
}

}  // namespace

bool IsSafetensors(absl::string_view file_prefix) {
  return file_prefix.size() > kLengthBytes &&
         file_prefix[kLengthBytes] == '{' &&
         ReadHeaderLength(file_prefix) <= kMaxJsonBytes;
}

absl::StatusOr<Safetensors> ParseSafetensors(absl::string_view file_prefix,
                                             int64_t file_bytes) {
  if (!IsSafetensors(file_prefix)) {
    return absl::InvalidArgumentError("it is not a safetensors file");
  }
  const auto data_offset =
      static_cast<int64_t>(kLengthBytes + ReadHeaderLength(file_prefix));
  if (data_offset > std::ssize(file_prefix)) {
    return absl::InvalidArgumentError(
        "it is truncated within its header; save or download it again");
  }
  const Json header = ParseJson(
      file_prefix.substr(kLengthBytes, ReadHeaderLength(file_prefix)));
  if (!header.is_object()) {
    return absl::InvalidArgumentError(
        "its header is not valid JSON; save or download it again");
  }
  Safetensors file;
  for (const auto& item : GetMember(header, kMetadataKey).items()) {
    if (item.value().is_string()) file.metadata[item.key()] = item.value();
  }
  std::vector<HeaderEntry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadataKey) continue;
    GEMMD_ASSIGN_OR_RETURN(entries.emplace_back(),
                           ParseEntry(item.key(), item.value()));
  }
  GEMMD_ASSIGN_OR_RETURN(file.tensors, ResolveOffsets(std::move(entries),
                                                      data_offset, file_bytes));
  return file;
}

std::string MakeSafetensorsHeader(const std::string& name,
                                  const TensorSpec& spec,
                                  const Metadata& metadata) {
  Json header;
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  // The format reserves one name.
  header[name == kMetadataKey ? name + "_" : name] = {
      {"dtype", kDTypeNames[static_cast<int>(spec.dtype)]},
      {"shape", std::vector(spec.dims.begin(), spec.dims.end())},
      {"data_offsets", {0, GetByteCount(spec)}}};
  std::string text = header.dump(-1, ' ', /*ensure_ascii=*/false,
                                 Json::error_handler_t::replace);
  // The elements start at a multiple of 64 bytes.
  const uint64_t length =
      RoundUp(kLengthBytes + text.size(), 64U) - kLengthBytes;
  text.resize(length, ' ');
  return text.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
}

absl::StatusOr<ShardIndex> ParseShardIndex(absl::string_view text) {
  const Json json = ParseJson(text);
  const Json& weight_map = GetMember(json, "weight_map");
  if (!weight_map.is_object() || weight_map.empty()) {
    return absl::InvalidArgumentError(
        "it has no weight_map; specify a model.safetensors.index.json or a "
        ".safetensors file");
  }
  ShardIndex index;
  for (const auto& item : weight_map.items()) {
    const std::string shard_name = GetString(item.value());
    if (!IsFileName(shard_name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the weight_map entry of ", QuoteName(item.key()),
                       " is not a file name in the directory of the index"));
    }
    index.emplace(item.key(), shard_name);
  }
  return index;
}

}  // namespace gemmd
