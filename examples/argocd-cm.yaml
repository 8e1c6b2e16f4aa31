# A health check for Argo CD:
#   kubectl patch -n argocd configmap argocd-cm --patch-file examples/argocd-cm.yaml
data:
  resource.customizations.health.migwright.io_MigLayout: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for migwright."}
    end
    local health = {status = "Progressing"}
    for _, condition in ipairs(status.conditions or {}) do
      health.message = condition.message
      if condition.type == "Stalled" then
        health.status = "Degraded"
      elseif condition.reason == "Paused" then
        health.status = "Suspended"
      elseif condition.type == "Ready" and condition.status == "True" then
        health.status = "Healthy"
      end
    end
    return health
