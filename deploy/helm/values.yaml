image:
  repository: gemmd  # Build it from the Dockerfile, and push it to your registry.
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# "gpu" requests one nvidia.com/gpu and never falls back to the CPU. "cpu" is for evaluation.
device: gpu
replicas: 1

weights:
  existingClaim: ""  # If empty, the chart creates a claim that survives helm uninstall.
  # Access mode of the existing or created claim. Multiple replicas require ReadWriteMany or ReadOnlyMany.
  accessMode: ReadWriteOnce
  size: 100Gi
  storageClass: ""
  # Checkpoints on the volume to serve, each as "[PREFIX=]/data/PATH". User
  # 65532 must have read permission.
  load: []

# The pod's memory limit is derived from these two, unless `resources` sets one.
# --memory-bytes: pinned staging memory for calls in flight. 0 selects 2048 on a
# CPU. On a GPU, 0 selects up to 1/3 of the memory limit, which is 2048 by
# default, and up to 1/8 of the GPU's free memory.
callMemoryMiB: 0
# --weight-cache-bytes. 0 selects up to 3/4 of a GPU's free memory, or 2048 on a CPU.
weightCacheMiB: 0
resources:
  requests:
    cpu: 2

# Without an existing Secret, the chart generates one and keeps it across
# upgrades. That requires Helm's lookup function, which GitOps tools do not support.
tls:
  existingSecret: ""  # With tls.crt and tls.key, as cert-manager writes them.
  extraDnsNames: []  # Added to the Services' names in a generated certificate.
  clientCaSecret: ""  # With ca.crt. Enables mutual TLS.
tokens:
  existingSecret: ""  # With "tokens": lines of NAME ROLE TOKEN.

service:
  type: ClusterIP
  port: 50051
  annotations: {}
clusterDomain: cluster.local
maxConnectionAgeSeconds: 300  # Clients then reconnect and discover new replicas.

startupTimeoutSeconds: 900  # Includes checkpoint loading.
drainDelaySeconds: 10  # Accepts calls until the Services remove the endpoint.
drainTimeoutSeconds: 20  # Timeout for calls in flight after the drain delay.

networkPolicy:
  enabled: true
  clients:
    - podSelector: {}  # Any pod of this namespace.
  scrapers:
    - namespaceSelector: {}  # Any pod of the cluster.

# Needs a custom metrics adapter; docs/deployment.md gives its rule.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  queueMilliseconds: 5  # Target mean queueing time for a device stream.

monitoring:
  enabled: false  # A ServiceMonitor and alerts, for the Prometheus Operator.
  labels: {}  # Added to both objects, for the Prometheus selectors.
  interval: 15s
  dashboard: true  # A ConfigMap for Grafana's sidecar.

runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
podAnnotations: {}
extraArgs: []  # Flags that the chart does not set, such as --lanes=2.
