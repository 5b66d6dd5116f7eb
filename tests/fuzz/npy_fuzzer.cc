#include <string>

#include "common/formats/npy.h"
#include "tests/fuzz/require.h"

namespace gemmd {

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const absl::StatusOr<StoredTensor> tensor = ParseNpy({data, size});
  if (!tensor.ok()) return 0;
  Require(tensor->offset > 0 && GetCheckedByteCount(tensor->spec) ==
                                    static_cast<int64_t>(size) - tensor->offset,
          "the elements extend to the end of the file");
  const auto reparsed = ParseNpy(
      MakeNpyHeader(tensor->spec).append(data + tensor->offset, data + size));
  Require(reparsed.ok() && reparsed->spec == tensor->spec,
          "a written header parses to the same spec");
  return 0;
}

}  // namespace gemmd
