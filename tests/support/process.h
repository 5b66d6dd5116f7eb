// A child process, for tests and benchmarks.

#ifndef GEMMD_TESTS_SUPPORT_PROCESS_H_
#define GEMMD_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

namespace gemmd::e2e {

// Returns the path of `program` in the directory of the running executable.
std::string GetBinaryPath(const std::string& program);

// The child receives SIGKILL when this object is destroyed or the thread that
// created it exits.
class Process {
 public:
  // Searches PATH for `command[0]`. If exec fails, the exit status is 127.
  explicit Process(const std::vector<std::string>& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }

  // Blocks until the child writes a line to stdout, and returns it without the
  // newline. Returns nullopt at end of file.
  std::optional<std::string> ReadLine();

  // Returns everything that the child has written to stderr so far.
  std::string ReadStderr() const;

  void SendSignal(int signal) const;

  // Blocks until the child exits. Returns its exit status, or 128 + N if signal
  // N terminated it.
  int WaitForExit();

  // Returns the memory `field` of /proc/PID/status, such as "VmRSS", in bytes.
  int64_t GetMemoryBytes(const std::string& field) const;

 private:
  pid_t pid_;
  std::FILE* stdout_file_;
  int stderr_fd_;
  std::optional<int> exit_status_;
};

}  // namespace gemmd::e2e

#endif  // GEMMD_TESTS_SUPPORT_PROCESS_H_
