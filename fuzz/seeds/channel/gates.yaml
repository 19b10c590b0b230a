kind: Addons
spec:
  follow: {status: [https://a.example/status, b.json], readyFor: 24h}
  addons:
  - name: a
    manifest: a.yaml
    windows: [{days: [Sat, Sun], from: "22:00", to: "04:00", timeZone: Europe/Berlin}]
