{{- $part := list $ "controller" }}
{{- $settings := pick .Values "labelled" "clients" "timeouts" }}
{{- $_ := set $settings "namespace" .Release.Namespace }}
{{- with .Values.strategy }}{{ $_ := set $settings "strategy" . }}{{ end }}
{{- with .Values.configMap }}{{ if .name }}
{{- $_ := set $settings "configMap" (dict "name" .name "key" .key "namespace" (.namespace | default $.Release.Namespace)) }}
{{- end }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "migwright.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "migwright.selector" $part | nindent 8 }}
    spec:
      serviceAccountName: {{ include "migwright.name" $part }}
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.controller.nodeSelector }}
      tolerations:
        # It must be able to come back on the node that it is changing.
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {key: migwright.io/reconfiguring, operator: Exists, effect: NoSchedule}
        {{- range .Values.controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - {{ include "migwright.container" $part | nindent 10 }}
          env:
            - name: MIGWRIGHT_SETTINGS
              value: {{ toJson $settings | quote }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
