{{- if .Values.monitoring.podMonitors }}
{{- range $component := list "controller" "agent" }}
{{- $part := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  namespace: {{ quote $.Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "migwright.selector" $part | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- if eq $component "agent" }}
      # On its series these three name the pod that has the slice, and not the agent.
      relabelings:
        - {action: labeldrop, regex: namespace|pod|container}
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "migwright.metadata" (list $ "rules") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  namespace: {{ quote .Release.Namespace }}
spec:
  {{- .Files.Get "monitoring/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "migwright.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
  namespace: {{ quote .Release.Namespace }}
data:
  migwright.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
