kind: Addons
metadata: {name: production}
spec:
  images:
  - {from: registry.k8s.io, to: mirror.example.com/k8s}
  overrides:
  - addon: dns
    patches:
    - target: {kind: Deployment, name: dns, labelSelector: "a in (b)"}
      patch: {spec: {replicas: 3}}
    - target: {kind: Service}
      optional: true
      patch: [{op: remove, path: /spec/clusterIP}]
    - {target: {kind: PodDisruptionBudget}, exclude: true}
    ignore:
    - target: {kind: Deployment}
      fields: ['.spec.template.spec.containers[?(@.name=="dns")].resources']
    values: {domain: cluster.local}
