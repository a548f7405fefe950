# One ConfigMap whose values follow each member's labels, with an exception for the canary.
apiVersion: v1
kind: ConfigMap
metadata:
  name: endpoints
  namespace: shop
data:
  api: https://api.${member.labels.region}.example.com
  cluster: ${member.name}
  logLevel: info
---
apiVersion: confed.dev/v1alpha1
kind: Propagation
metadata:
  name: endpoints
  namespace: shop
spec:
  sources:
    - {kind: ConfigMap, name: endpoints, substitute: true}
  placement:
    selector:
      matchExpressions: [{key: region, operator: Exists}]
  overrides:
    - placement:
        selector: {matchLabels: {stage: canary}}
      data: {logLevel: debug}
