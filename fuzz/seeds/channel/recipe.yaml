kind: Addons
spec:
  addons:
  - name: web
    manifest: web.yaml
    hooks: true
    values: {cidr: null}
    source:
      helm: {chart: web, repo: "https://charts.example.com", version: 1.0.0, set: [a=b]}
