# Defaults that each member gets once, and may then change.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tuning
  namespace: shop
data:
  workers: "4"
---
apiVersion: confed.dev/v1alpha1
kind: Propagation
metadata:
  name: tuning
  namespace: shop
spec:
  sources:
    - {kind: ConfigMap, name: tuning}
  placement:
    selector: {}
  mode: CreateOnce
