#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace gemmd::e2e {

std::string GetBinaryPath(const std::string& program) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() /
         program;
}

Process::Process(const std::vector<std::string>& command)
    : stderr_fd_(memfd_create("stderr", MFD_CLOEXEC)) {
  std::vector<char*> argv;
  for (const std::string& argument : command) {
    argv.push_back(const_cast<char*>(argument.c_str()));
  }
  argv.push_back(nullptr);
  int pipe_fds[2];
  if (stderr_fd_ < 0 || pipe2(pipe_fds, O_CLOEXEC) != 0) std::abort();
  // Unlike fork(), vfork() runs none of gRPC's fork handlers and copies no
  // pinned memory.
  pid_ = vfork();
  if (pid_ < 0) std::abort();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(pipe_fds[1], STDOUT_FILENO);
    dup2(stderr_fd_, STDERR_FILENO);
    execvp(argv[0], argv.data());
    _exit(127);
  }
  close(pipe_fds[1]);
  stdout_file_ = fdopen(pipe_fds[0], "r");
}

Process::~Process() {
  SendSignal(SIGKILL);
  WaitForExit();
  std::fclose(stdout_file_);
  close(stderr_fd_);
}

std::optional<std::string> Process::ReadLine() {
  std::string line;
  for (int c = std::fgetc(stdout_file_); c != '\n';
       c = std::fgetc(stdout_file_)) {
    if (c == EOF) return std::nullopt;
    line += static_cast<char>(c);
  }
  return line;
}

std::string Process::ReadStderr() const {
  std::string output;
  char buffer[4096];
  for (ssize_t size; (size = pread(stderr_fd_, buffer, sizeof(buffer),
                                   std::ssize(output))) > 0;) {
    output.append(buffer, size);
  }
  return output;
}

void Process::SendSignal(int signal) const {
  if (!exit_status_) kill(pid_, signal);
}

int Process::WaitForExit() {
  if (int status = 0; !exit_status_) {
    waitpid(pid_, &status, 0);
    exit_status_ =
        WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return *exit_status_;
}

int64_t Process::GetMemoryBytes(const std::string& field) const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  int64_t kibibytes = 0;
  for (std::string token; status >> token;) {
    if (token == field + ":") status >> kibibytes;
  }
  return kibibytes << 10;
}

}  // namespace gemmd::e2e
