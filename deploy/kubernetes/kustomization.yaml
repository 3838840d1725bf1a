# Needs the Secret "kiln", and an image in your registry. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kiln
resources:
  - namespace.yaml
  - kilnd.yaml
  - scaling.yaml
  - valkey.yaml
  - network.yaml
configMapGenerator:
  - name: kiln
    files: [kilnd.toml]
images:
  - name: kiln
    newName: registry.example.com/kiln
    newTag: 0.1.0
