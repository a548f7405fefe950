apiVersion: v1
kind: Namespace
metadata:
  name: confed-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
