# docs/install.md has examples. A value that ends in "Secret" is the name of a Secret that you
# have made in the release's namespace. No value holds a secret itself.

image:
  # A released chart names its image. From a clone, build one, and push it where your nodes can pull it:
  #   docker build --file docker/Dockerfile --tag REGISTRY/inferometer:0.1.0 .
  repository: inferometer
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of the Service and the other objects, in place of one made from the release's name.
fullnameOverride: ""

# The exporter's config file, as in docs/reference.md. A change restarts the pods.
config: {}
#  ops:
#    - drop: 'GET /(health|metrics)'
#  identity_labels: [deployment.environment.name]

# The most label sets that one node's exporter holds.
maxSeries: 5000
# How long the series of a silent sender are kept, or "off" for ever.
seriesTTL: 15m
# "::" on a cluster whose pods' first address is IPv6.
listenAddress: 0.0.0.0

# Where the exporter keeps what steps should cost, and its incidents. Without that, a slowdown that
# arrives with a new exporter pod is learnt as normal.
state:
  # `hostPath` is a folder on each node, which an init container hands over as root with only CAP_CHOWN.
  # `claim` is a folder for each node in existingClaim, which must be ReadWriteMany. `emptyDir` does
  # not outlive the pod, and "off" keeps nothing. `auto` is claim if one is named, emptyDir if the
  # namespace enforces the `baseline` or `restricted` standard, and otherwise hostPath.
  storage: auto
  # Each release gets NAMESPACE/NAME under it.
  hostPath: /var/lib/inferometer-pods
  existingClaim: ""

# What engines and recorders send to.
ingest:
  # Key `token`: the bearer tokens that senders may show, one a line.
  tokenSecret: ""
  # Keys `tls.crt` and `tls.key`. Opens port 4319, for OTLP over TLS.
  tlsSecret: ""
  # Whether ports 4317 and 4318 are open. Recorders need 4318.
  plaintext: true

# /metrics, on port 9464.
metrics:
  # Keys `tls.crt` and `tls.key`. Turns TLS on.
  tlsSecret: ""
  # Key `web-config.yml`, for basic auth or client certificates, as in docs/install.md. It replaces
  # the file that tlsSecret alone would give, and finds that Secret's keys in /etc/tls.
  webConfigSecret: ""

# OTLP push, as in docs/install.md. It is off while there is no endpoint.
push:
  endpoint: ""
  # grpc, http/protobuf or http/json. If empty, grpc on port 4317 and else http/protobuf.
  protocol: ""
  interval: 30s
  # Added to `service.instance.id`, which is the node's name.
  resourceAttributes: {}
  # Key `headers`, written as `name=value,name=value` with the values percent-encoded.
  headersSecret: ""
  # Key `ca.crt`: the authorities to trust, in place of the image's.
  caSecret: ""
  # Keys `tls.crt` and `tls.key`: a client certificate.
  tlsSecret: ""

# Shows the pod every NVIDIA GPU of its node, for readings only. It requests no nvidia.com/gpu, so
# all GPUs stay free for engines. AMD GPUs need no setting, as every container has sysfs.
# On a node without NVIDIA's runtime the pod never starts. If the cluster has such nodes, add a label
# of the others to nodeSelector, such as `nvidia.com/gpu.present: "true"`.
nvidia:
  enabled: false
  # It is left out where the cluster has no such class, as with the GPU Operator's NRI plugin or
  # where NVIDIA's runtime is the nodes' default. `helm template` cannot see that, and needs "".
  runtimeClassName: nvidia

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  # What your Prometheus selects by, such as `release: kube-prometheus-stack`.
  labels: {}
  interval: 15s
  # The operator's own fields. With a tlsConfig, scrapes use HTTPS.
  tlsConfig: {}
  basicAuth: {}
  relabelings: []
  metricRelabelings: []

# The rules of dashboards/alerts.yaml. Needs the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
  # Where the alerts' runbook links lead: your copy of the docs folder, or an exporter's /docs. The
  # default opens through `kubectl port-forward`.
  docsURL: http://localhost:9464/docs
  # The rules for a Prometheus that keeps only native histograms. VictoriaMetrics refuses them.
  nativeHistograms: true
  # This share of requests (target) gets its first token within this many seconds (threshold). The
  # threshold is one of the bounds of time to first token in docs/reference.md.
  objective:
    target: 0.99
    threshold: 1

# A ConfigMap for each dashboard, labelled for Grafana's sidecar.
dashboards:
  enabled: false
  # The release's namespace, if empty.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Lets in only these NetworkPolicy peers, by default the pods of every namespace. An empty list lets
# in nobody. A node can always reach its own pods, so probes need no rule.
networkPolicy:
  enabled: false
  ingestFrom:
    - namespaceSelector: {}
  metricsFrom:
    - namespaceSelector: {}

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    cpu: 2
    # The bodies of requests under way may take 160 MiB, beside connections, series and scrapes.
    memory: 512Mi

# A sender reaches only the exporter on its own node, so these must cover every node with an engine.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
# A PriorityClass keeps the pod on a node that is full or short of memory. Name one of the cluster's,
# or have the chart make one of this value, which takes the right to create them.
priorityClassName: ""
priorityClass:
  create: false
  value: 1000000

# A node's new pod is ready before its old one stops, so that senders always find one.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 10%
    maxUnavailable: 0

podAnnotations: {}
podLabels: {}

# These two meet the `restricted` Pod Security Standard. See also state.storage.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Flags of `inferometer serve` that the chart does not set. The exporter refuses a flag given twice.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
