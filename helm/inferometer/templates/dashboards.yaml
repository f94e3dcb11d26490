{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "inferometer.fullname" $ }}-{{ base $path | trimSuffix ".json" | replace "_" "-" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "inferometer.labels" (list $ ($.Values.dashboards.labels | default dict)) | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar writes every chart's files into one folder, hence the prefix. */}}
  inferometer-{{ base $path }}: {{ $.Files.Get $path | quote }}
{{- else }}
{{- fail "the chart has no dashboards; its `dashboards` is a symbolic link, so install from a full checkout or from `helm package`" }}
{{- end }}
{{- end }}
