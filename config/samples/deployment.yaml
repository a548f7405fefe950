# A Deployment with the ConfigMap and the Secret that it uses. It has no replicas on the host,
# where it would otherwise run too.
#
# Allowed kinds: Deployment.apps
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-config
  namespace: shop
data:
  PORT: "8080"
---
apiVersion: v1
kind: Secret
metadata:
  name: web-database
  namespace: shop
stringData:
  DATABASE_PASSWORD: change-me
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  replicas: 0
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: registry.example.com/web:1.0
          envFrom:
            - configMapRef: {name: web-config}
            - secretRef: {name: web-database}
---
apiVersion: confed.dev/v1alpha1
kind: Propagation
metadata:
  name: web
  namespace: shop
spec:
  sources:
    - {apiVersion: apps/v1, kind: Deployment, name: web, withDependencies: true}
  placement:
    selector: {}
  overrides:
    - source: {kind: Deployment, name: web}
      patch: [{op: replace, path: /spec/replicas, value: 3}]
  prune: true
