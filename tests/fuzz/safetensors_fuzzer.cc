#include <algorithm>
#include <string>

#include "common/formats/safetensors.h"
#include "tests/fuzz/require.h"

namespace gemmd {
namespace {

void VerifySafetensorsProperties(absl::string_view bytes) {
  const auto file = ParseSafetensors(bytes, std::ssize(bytes));
  if (!file.ok()) return;
  int64_t previous_end = 0;
  for (const StoredTensor& tensor : file->tensors) {
    if (!tensor.unsupported_dtype.empty()) continue;
    const int64_t size = GetCheckedByteCount(tensor.spec).value();
    Require(tensor.offset >= previous_end &&
                size <= std::ssize(bytes) - tensor.offset,
            "tensors are within the file and do not overlap");
    previous_end = tensor.offset + size;
    const std::string header =
        MakeSafetensorsHeader(tensor.name, tensor.spec, file->metadata);
    const auto reparsed = ParseSafetensors(header, std::ssize(header) + size);
    Require(reparsed.ok() && reparsed->tensors.at(0).spec == tensor.spec &&
                reparsed->metadata == file->metadata,
            "a written header parses to the same spec and metadata");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const absl::string_view input(data, size);
  VerifySafetensorsProperties(input);

  // Most mutations invalidate the length field, so also prepend a valid one.
  const uint64_t length = std::min(input.find('\n'), size);
  VerifySafetensorsProperties(
      std::string(reinterpret_cast<const char*>(&length), sizeof(length))
          .append(data, size));

  for (const auto& entry : ParseShardIndex(input).value_or(ShardIndex())) {
    Require(!entry.second.contains('/'), "shards are in the index's directory");
  }
  return 0;
}

}  // namespace gemmd
