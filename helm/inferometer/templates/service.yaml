# For senders only. A scrape through it would see one node, so /metrics is not among its ports.
apiVersion: v1
kind: Service
metadata:
  {{- include "inferometer.metadata" (list . dict) | nindent 2 }}
spec:
  internalTrafficPolicy: Local
  selector:
    {{- include "inferometer.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "inferometer.ingestPorts" . | fromYaml }}
    - name: {{ $name }}
      port: {{ $port.port }}
      targetPort: {{ $name }}
      appProtocol: {{ $port.appProtocol }}
    {{- end }}
