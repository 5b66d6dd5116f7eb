# The programs that the deployment tests run.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - docker-compose
  - etcd
  - kubernetes-client
  - kubernetes-helm
  - kubernetes-server
