version: 1

ops:
  - drop: 'GET /(health|metrics)'
  - keep: 'batch_(8|32)'
  - rename: 'layers\.\d+\.(\w+)'
    to: 'layer_${1}'

identity_labels:
  - deployment.environment.name
  - k8s.node.name
