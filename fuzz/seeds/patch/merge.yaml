kind: Addons
spec:
  images: [{from: docker.io, to: mirror.example.com}]
  overrides:
  - addon: a
    values: {tag: y}
    ignore: [{target: {kind: Deployment}, fields: [.spec.replicas]}]
    patches:
    - target: {labelSelector: app=web}
      patch: {spec: {template: {spec: {volumes: [{name: data, $patch: delete}], containers: [{name: web, env: [{name: A, value: $(URL)}], ports: [{containerPort: 53, protocol: UDP, name: dns}]}]}}}}
    - {target: {kind: Service}, patch: {spec: {ports: [{$patch: replace}, {port: 80}]}}}
    - {target: {kind: Secret}, patch: {stringData: {password: null, user: a}}}
