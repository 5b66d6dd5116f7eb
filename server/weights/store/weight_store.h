// All weights on disk: those in the weights directory, which take precedence,
// and those from --load.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_STORE_H_
#define GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_STORE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/weights/store/checkpoints.h"
#include "server/weights/store/weight_directory.h"

namespace gemmd {

// What a put does if its name already has a different version.
enum class OverwritePolicy : uint8_t { kReplace, kKeep };

struct WeightPage {
  std::vector<WeightInfo> weights;
  std::string next_page_token;  // Empty on the last page.
};

// Every call but CollectStats() may block. Thread-safe.
//
// InvalidArgument:    the name is malformed.
// NotFound:           no weight has that name.
// FailedPrecondition: the version does not exist, or the weight is read-only or
//                     in a later format.
// DataLoss:           the weight is corrupt.
// Unavailable:        the directory or a file is unreadable.
class WeightStore {
 public:
  WeightStore(std::unique_ptr<WeightDirectory> directory,
              LoadedWeights checkpoint_weights);

  WeightDirectory& directory() { return *directory_; }

  absl::StatusOr<WeightInfo> ReadCurrentVersion(absl::string_view name) const;

  // Finds the current version if `version` is empty. Validates only the header,
  // but fails for a file that RecordCorruption() has recorded.
  absl::StatusOr<WeightFile> FindFile(absl::string_view name,
                                      absl::string_view version);

  // Returns the first `page_size` weights whose names start with `prefix` and
  // sort after `page_token`.
  absl::StatusOr<WeightPage> ListWeights(absl::string_view prefix,
                                         absl::string_view page_token,
                                         int page_size);

  // AlreadyExists: `policy` is kKeep, and the name has a different version.
  absl::Status CommitUpload(WeightUpload& upload, OverwritePolicy policy);

  // Returns the deleted version, or an empty string if it is unknown.
  absl::StatusOr<std::string> DeleteWeight(absl::string_view name);

  // Returns `read_status`, the result of reading `file`. If it is DataLoss, it
  // is logged and recorded until the file changes.
  absl::Status RecordCorruption(const WeightFile& file,
                                absl::Status read_status);

  // Discards the corruption records of repaired and deleted weights.
  void RecheckCorruption();

  // Scans the directory for corrupt weights and unreferenced files.
  void UpdateInventory();

  void CollectStats(WeightStats& stats) const;

 private:
  struct CorruptionRecord {
    std::string fingerprint;
    absl::Status status;
  };

  absl::StatusOr<WeightFile> LocateVersion(const WeightInfo& current,
                                           absl::string_view version) const;

  // Succeeds if committing `weight` would not replace a different version.
  absl::Status CheckNoOverwrite(const WeightInfo& weight) const;

  const std::unique_ptr<WeightDirectory> directory_;
  const LoadedWeights checkpoint_weights_;

  mutable absl::Mutex mutex_;
  // Corrupt version files, by name. DirectoryMonitor tracks corrupt entries.
  absl::flat_hash_map<std::string, CorruptionRecord> corruption_records_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_STORE_H_
