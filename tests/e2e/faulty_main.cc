// The daemon with a fault-injecting backend. Each SIGUSR1 unblocks one batch
// that waits on the semaphore. It uses the CPU unless --device is auto and
// finds a GPU.

#include <csignal>

#include "common/base/status_macros.h"
#include "server/daemon.h"
#include "server/device/open_device.h"
#include "tests/e2e/faulty_backend.h"

int main(int argc, char** argv) {
  static sem_t semaphore;
  sem_init(&semaphore, 0, 0);
  std::signal(SIGUSR1, [](int) { sem_post(&semaphore); });
  return gemmd::RunDaemon(
      argc, argv,
      [](absl::string_view device)
          -> absl::StatusOr<std::unique_ptr<gemmd::Backend>> {
        GEMMD_ASSIGN_OR_RETURN(
            auto delegate,
            gemmd::OpenNamedDevice(device == "auto" ? device : "cpu"));
        return gemmd::OpenFaultyBackend(std::move(delegate), semaphore);
      });
}
