{{/*
A Job that runs `migwright NAME ARGUMENT` as a Helm hook, with rights that exist only while it runs.
It takes a dict of root, name, argument, events and rules.
*/}}
{{- define "migwright.hook" -}}
{{- $ := .root }}
{{- $part := list $ .name }}
{{- $hook := dict "helm.sh/hook" .events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ quote $.Release.Namespace }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "migwright.name" $part }}
subjects:
  - kind: ServiceAccount
    name: {{ include "migwright.name" $part }}
    namespace: {{ quote $.Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ quote $.Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- include "migwright.selector" $part | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "migwright.name" $part }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $.Values.controller.nodeSelector }}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: {{ .name }}
          {{- include "migwright.image" $ | nindent 10 }}
          command: [migwright, {{ .name }}, {{ quote .argument }}]
          {{- include "migwright.unprivileged" $ | nindent 10 }}
{{- end }}
