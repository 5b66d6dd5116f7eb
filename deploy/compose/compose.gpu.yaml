# Assigns a GPU to the daemon. Requires the NVIDIA Container Toolkit.
services:
  gemmd:
    # An explicit device prevents fallback to the CPU if the GPU is not visible.
    command: [--listen=0.0.0.0:50051, --metrics-listen=0.0.0.0:9464, --insecure, --device=cuda:0]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
