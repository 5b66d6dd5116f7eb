# Third-party gRPC tools for the client tests.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - buf
  - grpcurl
