apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inferometer.metadata" (list . dict) | nindent 2 }}
data:
  {{- include "inferometer.files" . | nindent 2 }}
