#include "client/cli/prune_command.h"

#include <cstdint>
#include <iterator>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"

namespace gemmd::cli {

absl::Status RunPruneCommand(client::Client& client, client::PruneMode mode) {
  GEMMD_ASSIGN_OR_RETURN(const client::PruneResult result,
                         client.PruneWeights(mode));
  for (const client::UnreferencedFile& file : result.files) {
    absl::PrintF("%s\t%d\n", file.path, file.size_bytes);
  }
  const int64_t unlisted_count = result.file_count - std::ssize(result.files);
  if (unlisted_count > 0) absl::PrintF("and %d more\n", unlisted_count);
  absl::PrintF("%s %d unreferenced files, %d bytes\n",
               mode == client::PruneMode::kDryRun ? "would remove" : "removed",
               result.file_count, result.total_bytes);
  return absl::OkStatus();
}

}  // namespace gemmd::cli
