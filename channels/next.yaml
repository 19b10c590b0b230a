# The addons of stable.yaml at later versions. Apply this to upgrade, and stable.yaml to roll back.
kind: Addons
metadata:
  name: next
spec:
  addons:
    - name: flannel
      version: 0.28.9
      manifest: ../addons/flannel/0.28.9.yaml
      manifestHash: 2af78294c5ca27fececd46fdabecd3f60502bc3b5d277eeaf725aa04a56a058c
      prune:
        inventory: true

    # A cloud controller manager must not be newer than the API server, so the server chooses.
    - name: aws-cloud-controller-manager
      version: 1.33.0
      kubernetesVersion: "<1.34.0"
      manifest: ../addons/aws-cloud-controller-manager/1.33.0.yaml
      manifestHash: 74d2da486af00aa390fd1b3ef8c95d0af712608ee0fff4d6d9ce30f753404757
      prune:
        inventory: true

    - name: aws-cloud-controller-manager
      version: 1.34.0
      kubernetesVersion: ">=1.34.0"
      manifest: ../addons/aws-cloud-controller-manager/1.34.0.yaml
      manifestHash: 173fbcf89cfab420b77271cd3d51aac491faedfbc0bf73682a8051cf1ac46cab
      prune:
        inventory: true

    - name: cert-manager
      version: 1.19.5
      manifest: ../addons/cert-manager/1.19.5.yaml
      manifestHash: de5cdcf3b5859965d041f61894ff4412a46c494c2fecd6e4493b80ee88f68b82
      prune:
        inventory: true
