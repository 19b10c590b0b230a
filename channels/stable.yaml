# A pod network, a cloud controller manager and cert-manager, for Kubernetes 1.33 or 1.34 on AWS.
kind: Addons
metadata:
  name: stable
spec:
  addons:
    - name: flannel
      version: 0.27.4
      manifest: ../addons/flannel/0.27.4.yaml
      manifestHash: bb2bde56e9b431b2e693907e066f4dca73ef65c6bf27154d2e845729113a24bb
      prune:
        inventory: true
      # Flannel's releases select on `k8s-app` too, so their DaemonSet has to be replaced.
      recreate: true
      takeOwnership: true
      # A pod network that is already running keeps its addresses.
      ignore:
        - target: {kind: ConfigMap, name: kube-flannel-cfg}
          fields: [".data['net-conf.json']"]

    # A cloud controller manager must be of the API server's minor version, or of the one before.
    - name: aws-cloud-controller-manager
      version: 1.33.0
      kubernetesVersion: ">=1.33.0 <1.35.0"
      manifest: ../addons/aws-cloud-controller-manager/1.33.0.yaml
      manifestHash: 00c705811e0d630d9fecf404574c64da60f7e2f7a9418abf5c7efc145ae990ed
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true

    - name: cert-manager
      version: 1.18.2
      manifest: ../addons/cert-manager/1.18.2.yaml
      manifestHash: 81cc6c2045226f097c0ec1edfcbe1a1f9c6de95cff7943244be9b40cf7d3be50
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true
      # These CRDs have no schema, and must never replace ones that do.
      ignore:
        - target: {kind: CustomResourceDefinition}
