# One ConfigMap, and every Secret labelled shared=true, from this namespace to all members.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app
  namespace: shop
data:
  greeting: hello
---
apiVersion: confed.dev/v1alpha1
kind: Propagation
metadata:
  name: basic
  namespace: shop
spec:
  sources:
    - {kind: ConfigMap, name: app}
    - {kind: Secret, selector: {matchLabels: {shared: "true"}}}
  placement:
    selector: {}
