#include "server/weights/store/inventory.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "common/base/status_macros.h"
#include "server/weights/store/name_entry.h"
#include "server/weights/store/tombstone.h"

namespace gemmd {
namespace {

// The version files that are accounted for.
struct References {
  absl::flat_hash_set<std::string> filenames;
  absl::flat_hash_set<std::string> keys;  // Every version of these keys.
};

void ScanEntry(const DirectoryLayout& layout, const std::string& key,
               References& references, Inventory& inventory) {
  const absl::StatusOr<std::string> text = layout.ReadEntryText(key);
  if (absl::IsNotFound(text.status())) return;  // Concurrently deleted.
  inventory.entry_read_status.Update(text.status());
  const absl::StatusOr<WeightInfo> entry = ParseEntry(key, text.value_or(""));
  if (!entry.ok()) {
    inventory.unparsed_entry_keys.push_back(key);
    references.keys.insert(key);
    // The filename may be the corrupt part, so any line may be the true name.
    const std::vector<std::string> lines =
        absl::StrSplit(text.value_or(""), '\n');
    for (const std::string& line : lines) {
      references.keys.insert(HashWeightName(line));
    }
    return;
  }
  const VersionId id = {key, entry->version};
  references.filenames.insert(FormatVersionFilename(id));
  if (!PathExists(layout.GetVersionPath(id))) {
    // The version line may be the corrupt part.
    inventory.names_without_version_file.push_back(entry->name);
    references.keys.insert(key);
  }
}

}  // namespace

absl::StatusOr<Inventory> ScanDirectory(const DirectoryLayout& layout) {
  Inventory inventory;
  References references;
  GEMMD_ASSIGN_OR_RETURN(const auto keys, layout.ListEntryKeys());
  for (const std::string& key : keys) {
    ScanEntry(layout, key, references, inventory);
  }
  GEMMD_ASSIGN_OR_RETURN(const auto tombstones, ListTombstones(layout));
  for (const Tombstone& tombstone : tombstones) {
    if (MatchesVersionFile(layout, tombstone).value_or(true)) {
      references.filenames.insert(FormatVersionFilename(tombstone.id));
    }
  }
  GEMMD_ASSIGN_OR_RETURN(const auto ids, layout.ListVersions());
  for (const VersionId& id : ids) {
    struct stat attributes = {};
    if (stat(layout.GetVersionPath(id).c_str(), &attributes) != 0) continue;
    inventory.version_bytes += attributes.st_size;
    const std::string filename = FormatVersionFilename(id);
    if (!references.filenames.contains(filename) &&
        !references.keys.contains(id.key)) {
      inventory.unreferenced_files.push_back(
          {"versions/" + filename, attributes.st_size});
    }
  }
  std::ranges::sort(inventory.unreferenced_files, {}, &UnreferencedFile::path);
  return inventory;
}

int64_t SumFileSizes(const std::vector<UnreferencedFile>& files) {
  int64_t total_bytes = 0;
  for (const UnreferencedFile& file : files) total_bytes += file.size_bytes;
  return total_bytes;
}

}  // namespace gemmd
