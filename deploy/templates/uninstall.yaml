{{- /* Before the release is deleted, take our marks off every node. These objects exist only then. */}}
{{- $part := list $ "uninstall" }}
{{- $controller := include "migwright.name" (list $ "controller") }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [migwright.io]
    resources: [mignodes]
    verbs: [get, list, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [{{ $controller }}]
    verbs: [patch]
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
    namespace: {{ .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ .Release.Namespace }}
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
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.controller.nodeSelector }}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: uninstall
          {{- include "migwright.image" . | nindent 10 }}
          command: [migwright, uninstall, {{ .Release.Namespace }}/{{ $controller }}]
          {{- include "migwright.unprivileged" . | nindent 10 }}
