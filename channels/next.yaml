# The addons of stable.yaml at later versions. Apply this to upgrade, and stable.yaml to roll back.
kind: Addons
metadata:
  name: next
spec:
  addons:
    - name: flannel
      version: 0.28.9
      manifest: ../addons/flannel/0.28.9.yaml
      manifestHash: 809acea2524312a367533af69de6e07634415654de4608811caa433a08e53f38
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
      kubernetesVersion: ">=1.33.0 <1.34.0"
      manifest: ../addons/aws-cloud-controller-manager/1.33.0.yaml
      manifestHash: 00c705811e0d630d9fecf404574c64da60f7e2f7a9418abf5c7efc145ae990ed
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true

    - name: aws-cloud-controller-manager
      version: 1.34.0
      kubernetesVersion: ">=1.34.0 <1.35.0"
      manifest: ../addons/aws-cloud-controller-manager/1.34.0.yaml
      manifestHash: 4524c21e241996f278ea88d664152df8abb5cb5269a3ec12c7c115f4fb4bec1e
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true

    - name: aws-cloud-controller-manager
      version: 1.35.2
      kubernetesVersion: ">=1.35.0 <1.36.0"
      manifest: ../addons/aws-cloud-controller-manager/1.35.2.yaml
      manifestHash: 69a6e454b43b473b52f4148d2dd5dfe1acb4264734baee427d98edeb29b00b2c
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true

    - name: aws-cloud-controller-manager
      version: 1.36.1
      kubernetesVersion: ">=1.36.0 <1.38.0"
      manifest: ../addons/aws-cloud-controller-manager/1.36.1.yaml
      manifestHash: 0708909975414341cdadf5027e0fad527f8b113cfe180ec94209d3119ca34d34
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true

    - name: cert-manager
      version: 1.19.5
      manifest: ../addons/cert-manager/1.19.5.yaml
      manifestHash: 1e3a8b948792c45b6420316af64aa4d19a0b97797fa75d1da6da059adcc715f2
      prune:
        inventory: true
      # Earlier manifests had other selectors.
      recreate: true
      # These CRDs have no schema, and must never replace ones that do.
      ignore:
        - target: {kind: CustomResourceDefinition}
