{{- $archive := toString (.Values.settings.archive_dir | default "") }}
{{- if and (gt (int .Values.server.replicas) 1) (not (and .Values.postgresql (hasPrefix "s3://" $archive))) }}
{{- fail "server.replicas: several servers need postgresql=true, and settings.archive_dir in S3" }}
{{- end }}
{{ include "meterbook.statefulSet" (list . "server") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-server
  labels: {{- include "meterbook.labels" (list . "server") | nindent 4 }}
spec:
  selector: {{- include "meterbook.labels" (list . "server") | nindent 4 }}
  ports: [{name: http, port: 27300, targetPort: server}]
