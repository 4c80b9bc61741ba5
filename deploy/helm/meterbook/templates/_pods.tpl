{{/* The labels of one part. Takes a list: the chart's context, and `server` or `proxy`. */}}
{{- define "meterbook.labels" -}}
app.kubernetes.io/name: meterbook
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* One part's pods, each with a volume of its own. Takes the same list. */}}
{{- define "meterbook.statefulSet" -}}
{{- $chart := first . }}
{{- $part := last . }}
{{- $name := $chart.Release.Name }}
{{- $values := $chart.Values }}
{{- $own := get $values $part }}
{{- $serves := eq $part "server" }}
{{- $relays := or (not $serves) (not $values.postgresql) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-{{ $part }}
  labels: {{- include "meterbook.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-{{ $part }}
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "meterbook.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "meterbook.labels" . | nindent 8 }}
    spec:
      # Kubernetes' own variables would begin with METERBOOK_ too, and be taken for settings.
      enableServiceLinks: false
      serviceAccountName: {{ quote $values.serviceAccount }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add 60 (ternary $values.proxy.shutdownSeconds 0 $relays) }}
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "meterbook.labels" . | nindent 14 }}
      containers:
        - name: {{ $part }}
          image: {{ quote $values.image }}
          {{- if $relays }}
          args: [{{ ternary "up" "proxy" $serves }}, --config, /config/proxy.yaml]
          {{- else }}
          args: [serve]
          {{- end }}
          {{- with compact (list (ternary $values.secret "" $serves) (ternary $values.proxy.envSecret "" $relays)) }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          env:
            - {name: HOME, value: /data}
            - {name: METERBOOK_DATA, value: /data/{{ $part }}}
            {{- if $serves }}
            - {name: METERBOOK_LISTEN, value: "0.0.0.0:27300"}
            {{- range $setting, $value := $values.settings }}
            - name: METERBOOK_{{ upper $setting }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
            {{- end }}
            {{- if $values.postgresql }}
            # Without its entry the pod does not start. A server would otherwise begin books in SQLite.
            - name: {{ ternary "METERBOOK_DATABASE" "SERVICE_TOKEN" $serves }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $values.secret }}
                  key: {{ ternary "METERBOOK_DATABASE" $values.proxy.tokenKey $serves | quote }}
            {{- end }}
          ports:
            {{- if $serves }}
            - {name: server, containerPort: 27300}
            {{- end }}
            {{- if $relays }}
            - {name: proxy, containerPort: 27200}
            {{- end }}
          # A server does not listen while it upgrades the books, which can take long.
          startupProbe:
            tcpSocket: {port: {{ $part }}}
            periodSeconds: 5
            failureThreshold: 2880
          livenessProbe:
            tcpSocket: {port: {{ $part }}}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: {{ ternary "proxy" "server" $relays }}}
            periodSeconds: 5
            timeoutSeconds: 3
          # Calls still arrive until every node of the cluster has heard that the pod is going.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $relays }}
            - {name: config, mountPath: /config}
            {{- if $values.proxy.keysSecret }}
            - {name: keys, mountPath: /keys}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $relays }}
        - {name: config, configMap: {name: {{ $name }}-proxy}}
        {{- with $values.proxy.keysSecret }}
        - {name: keys, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $own.storage }}}
{{- end }}
