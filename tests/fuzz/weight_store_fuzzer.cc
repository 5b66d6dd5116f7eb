// The parsers of the weight store: an entry of names/, and a filename of
// versions/ or tombstones/.

#include "server/weights/store/directory_layout.h"
#include "server/weights/store/name_entry.h"
#include "tests/fuzz/require.h"

namespace gemmd {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const absl::string_view text(data, size);
  const absl::StatusOr<WeightInfo> entry =
      ParseEntry(HashWeightName("w"), text);
  if (entry.ok()) {
    Require(SerializeEntry(*entry) == text && entry->name == "w",
            "an accepted entry is canonical and belongs to its key");
  } else {
    Require(absl::IsDataLoss(entry.status()) ||
                absl::IsFailedPrecondition(entry.status()),
            "a rejected entry is corrupt or in a later format");
  }
  if (const auto id = ParseVersionFilename(text)) {
    Require(FormatVersionFilename(*id) == text,
            "an accepted filename is canonical");
  }
  return 0;
}

}  // namespace gemmd
