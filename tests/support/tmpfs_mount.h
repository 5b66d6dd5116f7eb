// A small file system, for tests that need a full disk.

#ifndef GEMMD_TESTS_SUPPORT_TMPFS_MOUNT_H_
#define GEMMD_TESTS_SUPPORT_TMPFS_MOUNT_H_

#include <sched.h>
#include <sys/mount.h>

#include <string>
#include <utility>

namespace gemmd {

// Mounts a tmpfs on an existing directory, in a private mount namespace that
// the calling thread's future threads and child processes inherit.
class TmpfsMount {
 public:
  // `options` is as in tmpfs(5), such as "size=1m".
  TmpfsMount(std::string path, const std::string& options)
      : path_(std::move(path)),
        is_mounted_(
            unshare(CLONE_NEWNS) == 0 &&
            mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
            mount("tmpfs", path_.c_str(), "tmpfs", 0, options.c_str()) == 0) {}
  TmpfsMount(const TmpfsMount&) = delete;
  TmpfsMount& operator=(const TmpfsMount&) = delete;
  ~TmpfsMount() {
    if (is_mounted_) umount2(path_.c_str(), MNT_DETACH);
  }

  // False without CAP_SYS_ADMIN.
  bool is_mounted() const { return is_mounted_; }

 private:
  const std::string path_;
  const bool is_mounted_;
};

}  // namespace gemmd

#endif  // GEMMD_TESTS_SUPPORT_TMPFS_MOUNT_H_
