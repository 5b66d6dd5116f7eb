// A temporary directory that its destructor removes recursively.

#ifndef GEMMD_TESTS_SUPPORT_TEMPORARY_DIRECTORY_H_
#define GEMMD_TESTS_SUPPORT_TEMPORARY_DIRECTORY_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace gemmd {

class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    if (mkdtemp(root_.data()) == nullptr) std::abort();
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(root_); }

  const std::string& root() const { return root_; }
  std::string GetPath(const std::string& name) const {
    return root_ + "/" + name;
  }

  // Atomically creates or replaces the file `name`, and returns its path.
  std::string WriteFile(const std::string& name,
                        const std::string& contents) const {
    std::ofstream(GetPath(".new"), std::ios::binary) << contents;
    std::filesystem::rename(GetPath(".new"), GetPath(name));
    return GetPath(name);
  }

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "gemmd-XXXXXX";
};

}  // namespace gemmd

#endif  // GEMMD_TESTS_SUPPORT_TEMPORARY_DIRECTORY_H_
