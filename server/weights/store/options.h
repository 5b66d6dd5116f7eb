// Configuration and statistics of the weight store and the weight cache.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_OPTIONS_H_
#define GEMMD_SERVER_WEIGHTS_STORE_OPTIONS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace gemmd {

struct WeightOptions {
  std::string directory;          // Empty for the XDG data directory.
  std::vector<std::string> load;  // Each is "[PREFIX=]PATH".
  int64_t cache_bytes = 0;        // As a flag, 0 selects the default.
  int64_t max_disk_bytes = 0;     // 0 for no limit but the file system's.
  int64_t max_count = 100'000;    // Limits the names in the directory.
  double grace_seconds = 600;     // Retention of deleted and replaced versions.
};

struct WeightStats {
  int64_t cache_capacity_bytes = 0;
  int64_t cache_used_bytes = 0;
  int64_t resident_count = 0;
  int64_t stored_count = 0;   // Names in the directory and from --load.
  int64_t corrupt_count = 0;  // Names with a corrupt entry or version file.
  int64_t unreferenced_file_count = 0;
  int64_t unreferenced_bytes = 0;
  int64_t disk_capacity_bytes = 0;  // The file system's, or `max_disk_bytes`.
  int64_t disk_free_bytes = 0;      // Equal to the capacity if read-only.
  bool is_store_unavailable = false;

  // Monotonic counters.
  int64_t hit_count = 0;
  int64_t load_count = 0;
  int64_t loaded_bytes = 0;
  int64_t eviction_count = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_OPTIONS_H_
