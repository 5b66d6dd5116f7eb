#include "common/rpc/process_tuning.h"
#include "server/daemon.h"
#include "server/device/open_device.h"

int main(int argc, char** argv) {
  gemmd::DisableDeadlockDetection();
  return gemmd::RunDaemon(argc, argv, gemmd::OpenNamedDevice);
}
