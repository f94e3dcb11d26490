{{- if .Values.prometheusRule.enabled -}}
{{- $objective := .Values.prometheusRule.objective -}}
{{- $threshold := float64 $objective.threshold | toString -}}
{{- $bounds := "0.001 0.005 0.01 0.015 0.02 0.03 0.04 0.05 0.06 0.08 0.1 0.15 0.2 0.25 0.3 0.4 0.5 0.75 1 1.5 2 2.5 3 4 5 7.5 10 15 20 30 45 60 90 120 180 240 300 420 600 720 840 900 960 1080 1200 1500 1800 3600" -}}
{{- if not (has $threshold (splitList " " $bounds)) -}}
{{- fail (printf "prometheusRule.objective.threshold is %s, which is no bound of time to first token; use one of %s" $threshold $bounds) -}}
{{- end -}}
{{- /* Read as text and not as a template, since the rules hold Prometheus's own templates. */ -}}
{{- $rules := .Files.Get "dashboards/alerts.yaml" | required "the chart has no rules; its `dashboards` is a symbolic link, so install from a full checkout or from `helm package`" -}}
{{- $rules = regexReplaceAllLiteral `expr: .* # objective\.target` $rules (printf "expr: vector(%v)" (float64 $objective.target)) -}}
{{- $rules = regexReplaceAllLiteral `le: .* # objective\.threshold` $rules (printf "le: %q" $threshold) -}}
{{- with .Values.prometheusRule.docsURL -}}
{{- $rules = replace `"http://localhost:9464/docs"` (trimSuffix "/" . | quote) $rules -}}
{{- end -}}
{{- if not .Values.prometheusRule.nativeHistograms -}}
{{- $rules = regexReplaceAllLiteral `(?s)(  #[^\n]*\n)*  - name: inferometer-native-histograms\n.*` $rules "" -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "inferometer.metadata" (list . (.Values.prometheusRule.labels | default dict)) | nindent 2 }}
spec:
  {{- $rules | nindent 2 }}
{{- end }}
