{{- $fixed := dict
  "listen" (dict "host" "0.0.0.0" "port" 27200)
  "events" (dict "collector_url" (printf "http://%s-server:27300" .Release.Name))
  "shutdown_timeout" (printf "%ds" (int .Values.proxy.shutdownSeconds)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-proxy
  labels: {{- include "meterbook.labels" (list . "proxy") | nindent 4 }}
data:
  # As JSON, because Helm's YAML writes a large number with an exponent.
  proxy.yaml: | {{- mergeOverwrite (deepCopy .Values.proxy.config) $fixed | toPrettyJson | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-proxy
  labels: {{- include "meterbook.labels" (list . "proxy") | nindent 4 }}
spec:
  selector: {{- include "meterbook.labels" (list . (ternary "proxy" "server" .Values.postgresql)) | nindent 4 }}
  ports: [{name: http, port: 27200, targetPort: proxy}]
{{- if .Values.postgresql }}
---
{{ include "meterbook.statefulSet" (list . "proxy") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-proxy
  labels: {{- include "meterbook.labels" (list . "proxy") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "meterbook.labels" (list . "proxy") | nindent 6 }}
{{- end }}
