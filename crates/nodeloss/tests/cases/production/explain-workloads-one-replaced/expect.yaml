about: 'pay/api has been replaced already. pay/ledger has no pod serving: it is deleted in 60 s, and takes 60 s to start.'
source: https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/tainteviction/taint_eviction.go
run: [explain, -f, cluster.yaml, --startup-time, 60s, -o, json]
expect:
- '[.workloads[] | select(.name == "pay/ledger")] | length > 0 and all(.verdict == "down" and .backAfter[0] >= 100 and .backAfter[1] != null and .backAfter[1] <= 150)'
- '[.workloads[] | select(.name == "pay/api")] | all(.backAfter[1] != null and .backAfter[1] <= 5)'
exit: [1]
