# Both run the nodeloss on PATH. A Helm template is not YAML until it is rendered, so those are left out.
- id: nodeloss
  name: nodeloss check
  description: Finds node-loss faults in Kubernetes manifests
  entry: nodeloss check
  language: system
  types: [yaml]
  exclude: (^|/)templates/
  require_serial: true
- id: nodeloss-fix
  name: nodeloss check --fix
  description: Finds node-loss faults in Kubernetes manifests, and fixes them
  entry: nodeloss check --fix
  language: system
  types: [yaml]
  exclude: (^|/)templates/
  require_serial: true
