{{- if .Values.openShift }}
{{- $part := list $ "agent-scc" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "migwright.metadata" $part | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "migwright.name" $part }}
subjects:
  - kind: ServiceAccount
    name: {{ include "migwright.name" (list $ "agent") }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
