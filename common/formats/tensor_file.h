// Reads and writes single .npy and .safetensors files. Every error names the
// file.

#ifndef GEMMD_COMMON_FORMATS_TENSOR_FILE_H_
#define GEMMD_COMMON_FORMATS_TENSOR_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/file.h"
#include "common/formats/safetensors.h"
#include "common/formats/stored_tensor.h"

namespace gemmd {

inline constexpr absl::string_view kSafetensorsSuffix = ".safetensors";

struct TensorFileHeader {
  std::vector<StoredTensor> tensors;  // Sorted by offset; names are unique.
  Metadata metadata;                  // Empty for a .npy file.
  bool is_safetensors = false;
};

// Detects the format from the file's contents, and reads only the header.
//
// InvalidArgument: truncated, malformed or in another format; the message names
//                  the detected format and how to convert it.
absl::StatusOr<TensorFileHeader> ReadTensorFileHeader(const std::string& path);

// Returns the tensors of ReadTensorFileHeader().
absl::StatusOr<std::vector<StoredTensor>> ListTensors(const std::string& path);

// Contiguous, row-major and little-endian; may be unaligned.
struct LoadedTensor {
  TensorView view;
  std::shared_ptr<const void> memory;  // Keeps `view` valid.
};

// Maps the elements, or copies them if they are in Fortran order or big-endian.
//
// InvalidArgument: the dtype is unsupported.
absl::StatusOr<LoadedTensor> LoadTensor(const StoredTensor& tensor);

// Loads the only tensor of the file at `path`.
absl::StatusOr<LoadedTensor> LoadTensor(const std::string& path);

enum class SaveMode : uint8_t {
  kAtomicRename,  // An existing regular file is intact if the write fails.
  kInPlace,       // A new file, a symlink, a device, or a read-only directory.
};

// Returns how SaveTensor() would write `path`, or why it cannot.
absl::StatusOr<SaveMode> SelectSaveMode(const std::string& path);

// Writes safetensors, with the tensor called `name`, if `path` ends in
// ".safetensors", and .npy otherwise. If the atomic rename fails, the file
// is overwritten in place.
absl::Status SaveTensor(const std::string& path, const std::string& name,
                        const TensorView& tensor);

}  // namespace gemmd

#endif  // GEMMD_COMMON_FORMATS_TENSOR_FILE_H_
