// `gemmctl weights prune`.

#ifndef GEMMD_CLIENT_CLI_PRUNE_COMMAND_H_
#define GEMMD_CLIENT_CLI_PRUNE_COMMAND_H_

#include "absl/status/status.h"
#include "client/cpp/client.h"

namespace gemmd::cli {

// Prints the path and size of each unreferenced file, then the totals.
absl::Status RunPruneCommand(client::Client& client, client::PruneMode mode);

}  // namespace gemmd::cli

#endif  // GEMMD_CLIENT_CLI_PRUNE_COMMAND_H_
