#include "common/formats/tensor_file.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "common/formats/names.h"
#include "common/formats/npy.h"
#include "common/formats/safetensors.h"
#include "common/tensor/convert.h"

namespace gemmd {
namespace {

// Returns the probable format of a file that is neither .npy nor safetensors,
// and how to convert it.
absl::string_view DescribeUnsupportedFormat(absl::string_view file) {
  const absl::string_view file_prefix = file.substr(0, 256);
  const auto is_text = [](unsigned char c) {
    return c >= ' ' || absl::ascii_isspace(c);
  };
  if (file_prefix.empty()) return "it is empty; save or download it again";
  if (absl::StartsWith(file_prefix, "version https://git-lfs")) {
    return "it is a Git LFS pointer; fetch the object with `git lfs pull`";
  }
  if (absl::StartsWith(file_prefix, "PK") &&
      absl::StrContains(file_prefix, ".npy")) {
    return "it is a NumPy .npz archive; unzip it and specify a .npy file in it";
  }
  if (absl::StrContains(file_prefix, "data.pkl") || file_prefix[0] == '\x80') {
    return "it is a pickle, as torch.save writes; load it in Python and save "
           "it with safetensors.torch.save_file or numpy.save";
  }
  if (absl::StartsWith(file_prefix, "\x1f\x8b") ||
      absl::StartsWith(file_prefix, "PK\3\4")) {
    return "it is compressed; decompress it first";
  }
  if (absl::StartsWithIgnoreCase(file_prefix, "<!DOCTYPE html")) {
    return "it is an HTML page; download the raw file";
  }
  if (std::all_of(file_prefix.begin(), file_prefix.end(), is_text)) {
    return "it is text; convert a CSV file with numpy.save(\"a.npy\", "
           "numpy.loadtxt(\"a.csv\", delimiter=\",\", ndmin=2))";
  }
  return "it is neither .npy nor safetensors; save it with numpy.save or "
         "safetensors.torch.save_file";
}

absl::StatusOr<TensorFileHeader> ParseHeader(absl::string_view file) {
  if (absl::StartsWith(file, kNpyMagic)) {
    GEMMD_ASSIGN_OR_RETURN(StoredTensor tensor, ParseNpy(file));
    return TensorFileHeader{.tensors = {std::move(tensor)}};
  }
  if (!IsSafetensors(file)) {
    return absl::InvalidArgumentError(DescribeUnsupportedFormat(file));
  }
  GEMMD_ASSIGN_OR_RETURN(Safetensors parsed,
                         ParseSafetensors(file, std::ssize(file)));
  return TensorFileHeader{.tensors = std::move(parsed.tensors),
                          .metadata = std::move(parsed.metadata),
                          .is_safetensors = true};
}

Dims ComputeByteStrides(const StoredTensor& tensor) {
  const Dims& dims = tensor.spec.dims;
  Dims strides(dims.size());
  int64_t stride = GetElementSize(tensor.spec.dtype);
  for (size_t i = 0; i < dims.size(); ++i) {
    const size_t axis = tensor.fortran_order ? i : dims.size() - 1 - i;
    strides[axis] = std::exchange(stride, stride * dims[axis]);
  }
  return strides;
}

absl::Status WriteFile(const std::string& path, absl::string_view header,
                       const TensorView& tensor) {
  GEMMD_ASSIGN_OR_RETURN(File file,
                         File::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  GEMMD_RETURN_IF_ERROR(file.Write(header));
  return file.Write(absl::string_view(static_cast<const char*>(tensor.data),
                                      GetByteCount(tensor.spec)));
}

}  // namespace

absl::StatusOr<TensorFileHeader> ReadTensorFileHeader(const std::string& path) {
  GEMMD_ASSIGN_OR_RETURN(const File file, File::Open(path));
  GEMMD_ASSIGN_OR_RETURN(const int64_t file_bytes, file.GetSize());
  GEMMD_ASSIGN_OR_RETURN(const auto contents, file.Map(0, file_bytes));
  absl::StatusOr<TensorFileHeader> header =
      ParseHeader(absl::string_view(contents.get(), file_bytes));
  if (!header.ok()) return MakeReadError(path, header.status().message());
  for (StoredTensor& tensor : header->tensors) tensor.path = path;
  return header;
}

absl::StatusOr<std::vector<StoredTensor>> ListTensors(const std::string& path) {
  GEMMD_ASSIGN_OR_RETURN(TensorFileHeader header, ReadTensorFileHeader(path));
  return std::move(header.tensors);
}

absl::StatusOr<LoadedTensor> LoadTensor(const StoredTensor& tensor) {
  if (!tensor.unsupported_dtype.empty()) {
    return MakeReadError(
        tensor.path,
        absl::StrFormat("%s has the dtype %s; convert it to BF16, F16, F32, "
                        "F64, F8_E4M3 or I8",
                        QuoteName(tensor.name), tensor.unsupported_dtype));
  }
  GEMMD_ASSIGN_OR_RETURN(const File file, File::Open(tensor.path));
  GEMMD_ASSIGN_OR_RETURN(const auto mapped,
                         file.Map(tensor.offset, GetByteCount(tensor.spec)));
  if (!tensor.fortran_order && tensor.byte_order == std::endian::little) {
    return LoadedTensor{{tensor.spec, mapped.get()}, mapped};
  }
  GEMMD_ASSIGN_OR_RETURN(
      Tensor packed,
      GatherTensor({tensor.spec, mapped.get(), ComputeByteStrides(tensor),
                    tensor.byte_order}));
  const auto owner = std::make_shared<Tensor>(std::move(packed));
  return LoadedTensor{owner->view(), owner};
}

absl::StatusOr<LoadedTensor> LoadTensor(const std::string& path) {
  GEMMD_ASSIGN_OR_RETURN(const auto tensors, ListTensors(path));
  if (tensors.size() == 1) return LoadTensor(tensors[0]);
  return MakeReadError(
      path,
      absl::StrFormat("it contains %d tensors, expected 1; save the tensor "
                      "in a separate file, or put all of them with "
                      "`gemmctl weights put --prefix PREFIX`",
                      tensors.size()));
}

absl::StatusOr<SaveMode> SelectSaveMode(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored_error;  // An inaccessible file is treated as missing.
  const fs::path directory = fs::path(path).parent_path() / ".";
  const bool is_directory_writable = access(directory.c_str(), W_OK) == 0;
  if (!fs::exists(path, ignored_error)) {
    if (is_directory_writable) return SaveMode::kInPlace;
    return absl::InvalidArgumentError(
        absl::StrCat("the directory of ", path, " is missing or read-only"));
  }
  if (fs::is_directory(path, ignored_error) ||
      access(path.c_str(), W_OK) != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " is read-only or a directory; specify another file"));
  }
  const bool is_regular =
      is_regular_file(fs::symlink_status(path, ignored_error));
  return is_regular && is_directory_writable ? SaveMode::kAtomicRename
                                             : SaveMode::kInPlace;
}

absl::Status SaveTensor(const std::string& path, const std::string& name,
                        const TensorView& tensor) {
  const std::string header = absl::EndsWith(path, kSafetensorsSuffix)
                                 ? MakeSafetensorsHeader(name, tensor.spec)
                                 : MakeNpyHeader(tensor.spec);
  GEMMD_ASSIGN_OR_RETURN(const SaveMode save_mode, SelectSaveMode(path));
  if (save_mode == SaveMode::kInPlace) return WriteFile(path, header, tensor);

  const std::string temporary_path = absl::StrCat(path, ".", getpid(), ".part");
  absl::Status status = WriteFile(temporary_path, header, tensor);
  std::error_code ignored_error;
  const auto original_status = std::filesystem::status(path, ignored_error);
  std::filesystem::permissions(temporary_path, original_status.permissions(),
                               ignored_error);
  const bool is_renamed =
      status.ok() && std::rename(temporary_path.c_str(), path.c_str()) == 0;
  if (!is_renamed) unlink(temporary_path.c_str());
  // rename() fails on a file that is bind-mounted into a container.
  return status.ok() && !is_renamed ? WriteFile(path, header, tensor) : status;
}

}  // namespace gemmd
