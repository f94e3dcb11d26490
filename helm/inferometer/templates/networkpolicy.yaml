{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "inferometer.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "inferometer.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # A rule with no peers would let everyone in, so an empty list gives no rule.
  ingress:
    {{- with .Values.networkPolicy.ingestFrom }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        {{- range include "inferometer.ingestPorts" $ | fromYaml }}
        - port: {{ .port }}
        {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - port: 9464
    {{- end }}
{{- end }}
