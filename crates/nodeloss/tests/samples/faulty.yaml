# Manifests with faults that --fix can mend, and one that it cannot.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: prod
spec:
  replicas: 3 # one for each zone
  selector:
    matchLabels: &web
      app: web
  template:
    metadata:
      labels: *web
    spec:
      tolerations:
        # Copied from the log agent.
        - operator: Exists
          effect: NoExecute
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: *web}
      containers:
        - name: web
          image: web
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: prod}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
      - {name: api, image: api}
      tolerations:
      - key: node.kubernetes.io/unreachable
        operator: Equal
        value: "true" # as the wiki says
        effect: NoExecute
        tolerationSeconds: 60

---
apiVersion: apps/v1
kind: StatefulSet
metadata:
    name: db
    namespace: prod
spec:
    selector: {matchLabels: {app: db}}
    template:
        metadata: {labels: {app: db}}
        spec:
            terminationGracePeriodSeconds: 0
            containers: [{name: db, image: db}]
            tolerations:
            - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
