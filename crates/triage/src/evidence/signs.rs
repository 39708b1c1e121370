//! What one log line is a sign of.
//!
//! A line is searched for phrases: who was called, and how that failed. A sign is a combination of
//! them, since "connection refused" means one thing from the API server, another from the runtime,
//! and nothing from a pod's probe.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sign {
    /// The program is about to exit.
    Fatal,
    BadConfig,
    CgroupMismatch,
    CgroupV1Refused,
    KernelLimit,
    CannotExecute,
    DependencyFailed,
    SwapRefused,
    NoSpace,
    ReadOnly,
    RemountedReadOnly,
    DiskPressure,
    InodePressure,
    ImageCleanupFails,
    MemoryPressure,
    /// The whole node ran out, not one container.
    OutOfMemory,
    ServiceKilledForMemory,
    RuntimeRefuses,
    RuntimeLacksCri,
    RuntimeTimesOut,
    /// A call about a single container or pod.
    ContainerTimesOut,
    /// Said both of a runtime that is down and of one that hangs.
    RuntimeFails,
    Pleg,
    NetworkNotReady,
    /// The plugin is there, and fails for some pod.
    NetworkFails,
    ApiUnreachable,
    ApiRejects,
    ApiUntrusted,
    HeartbeatFails,
    Expired,
    NotYetValid,
    /// Older programs do not say which end of its validity a certificate is past.
    OutsideValidity,
    /// Of a client that called this node.
    PeerExpired,
    RotationFails,
    ClockStepped,
    NotReady,
    Registered,
    BecameReady,
}

#[derive(Clone, Copy)]
enum Phrase {
    /// A line that may say anything and mean nothing, such as what a pod's probe printed.
    Hearsay,
    Workload,
    ApiCall,
    Heartbeat,
    RuntimeCall,
    ContainerCall,
    Refused,
    NoSuchFile,
    Timeout,
    BrokenPath,
    Unimplemented,
    Failure,
    Rejected,
    Untrusted,
    Validity,
    Before,
    After,
    Peer,
    OwnExpiry,
    Enospc,
    NotTheNodesDisk,
    Erofs,
    NodeFolder,
    Eviction,
    Inodes,
    Bytes,
    Memory,
    Oom,
    CgroupOom,
    ServiceVictim,
    StartingUp,
}

#[rustfmt::skip]
const PHRASES: [(Phrase, &str); 31] = [
    (Phrase::Hearsay, r"probe failed|probe errored|probe for |prober\.go|execsync|lifecycle hook|(prestop|poststart) ?hook|termination message|container factory|unable to connect to (docker:|cri-o api|rkt api)|has been deprecated"),
    (Phrase::Workload, r"pullimage|pull(ing)? (and unpack )?image|errimagepull|imagepullbackoff|/v2/|error syncing pod|mountvolume|nestedpendingoperations|csi\.sock|csi_attacher|device.?plugin|plugins_registry|webhook|metrics\.k8s\.io|failing or missing response|openapi|stream(ing)? (copy|error)|error proxying|(run|create|stop|kill)podsandbox|(create|stop) (pod )?sandbox|network for sandbox"),
    (Phrase::ApiCall, r"/api/v1/|/apis/|:(6443|6444|9345)\b|api ?server|failed to (list|watch) \*?v1|reflector\.go|certificate signing request|/cacerts|ca certs|/v1-(k3s|rke2)/|connect to proxy|remotedialer|unable to write event|validate (connection to cluster|token)"),
    (Phrase::Heartbeat, r"(ensure|update|create) (node )?lease|ensure lease exists|updat(e|ing) node status|(unable|failed) to register node|retrieve agent configuration|failed to get ca certs"),
    (Phrase::RuntimeCall, r"listpodsandbox|listcontainers|listimages|imagefsinfo|list(ing)? (all )?(pod sandboxes|containers)|\b(status|version) from runtime service|runtime sanity check|genericpleg|unable to retrieve pods|validate (service connection|cri v1)|(remote )?runtime (typed |api )?version|connect(ing)? (to )?(the )?(remote runtime|docker daemon|endpoint)|docker version|container garbage collection failed|(containerd|crio|docker|dockerd|dockershim)\.sock|waiting for (containerd|cri) startup|runtimeservice"),
    (Phrase::ContainerCall, r"(containerstatus|podsandboxstatus|stopcontainer|stoppodsandbox|killpodsandbox|killcontainer|runpodsandbox|removecontainer|createcontainer)\b|get state for|failed to handle (container )?taskexit"),
    (Phrase::Refused, r"connection refused|code = unavailable|cannot connect to the docker|(couldn't|could not|failed to) connect to (server|localhost)"),
    (Phrase::NoSuchFile, r"no such file or directory"),
    (Phrase::Timeout, r"deadline ?exceeded|timed out|timeout exceeded|i/o timeout|handshake timeout|operation timeout|request canceled"),
    (Phrase::BrokenPath, r"no route to host|network is (unreachable|down)|host is (unreachable|down)|no such host|server misbehaving|failure in name resolution|connection reset|connection lost|no cached connection|closed network connection|: (unexpected )?eof|proxyconnect|bad gateway|service unavailable|gateway time-?out|connect: operation not permitted|no servers available|all servers failed"),
    (Phrase::Unimplemented, r"code = unimplemented|unknown service runtime|api is not implemented|grpc-status: 12"),
    (Phrase::Failure, r"fail|error|unable|cannot|rejected"),
    (Phrase::Rejected, r"unauthorized|system:anonymous|provide credentials|tls: (bad|expired) certificate"),
    (Phrase::Untrusted, r"signed by unknown authority|certificate is valid for|cannot validate certificate for"),
    (Phrase::Validity, r"has expired or is not yet valid"),
    (Phrase::Before, r"\d(z|:\d\d) is before \d|(certificate|token) (is )?not (yet valid|valid yet)|used before issued|signature not yet current"),
    (Phrase::After, r"\d(z|:\d\d) is after \d"),
    (Phrase::Peer, r"unable to authenticate the request|tls handshake error from"),
    (Phrase::OwnExpiry, r"part of the existing bootstrap client cert|(current|client) certificate (is|has) expired|certificate cn=\S+ (has )?expired"),
    (Phrase::Enospc, r"no space left on device|disk is full"),
    (Phrase::NotTheNodesDisk, r"inotify|/sys/fs/cgroup|/dev/shm|kubernetes\.io~(csi|nfs|local-volume|iscsi|rbd)|/globalmount|keyring"),
    (Phrase::Erofs, r"read-only file system|input/output error"),
    (Phrase::NodeFolder, r"(mkdir|open|write|remove|rename|chmod|unlinkat) /var/(lib/(kubelet|containerd|containers|docker|rancher)|log/pods)"),
    (Phrase::Eviction, r"(attempting|must evict pod\(s\)) to reclaim|nodehas(disk|insufficientmemory)|node had condition|node was low on"),
    (Phrase::Inodes, r#"(reclaim |resourcename="|resource: )(nodefs|imagefs)?inodes"#),
    (Phrase::Bytes, r#"ephemeral-storage|(reclaim |resourcename=")(nodefs|imagefs)\b|diskpressure"#),
    (Phrase::Memory, r#"(reclaim |resourcename="|resource: )memory|memorypressure|insufficientmemory"#),
    (Phrase::Oom, r"out of memory|global_oom|constraint_none|system oom encountered|cannot allocate memory"),
    (Phrase::CgroupOom, r"memory cgroup|constraint_memcg|/sys/fs/cgroup"),
    (Phrase::ServiceVictim, r"kill(ed)? process \d+ \((kubelet|containerd|crio|dockerd|k3s[a-z-]*|rke2)\)"),
    (Phrase::StartingUp, r"has yet to be successful|may not have completed yet|last seen active 2562047h"),
];

/// Signs that one phrase is enough for.
#[rustfmt::skip]
const PLAIN: [(Sign, &str); 22] = [
    (Sign::Fatal, r#"^f\d{4} |level=fatal|"level":"fatal"|^fata\[|"command failed"|failed to run kubelet|failed to start (containermanager|cadvisor)|^(error|panic|fatal error|containerd|crio|failed to start daemon): |unknown (shorthand )?flag|failed to (load|validate) kubelet config|flag provided but not defined|(kubelet|containerd) exited"#),
    (Sign::BadConfig, r#"unknown (shorthand )?flag|flag provided but not|invalid argument \\?"|(parse|load|validate|construct|decode|read|merge) kubelet|invalid (kubelet )?configuration|misconfiguration|feature.?gate|kubeconfig|config file|config\.(yaml|toml|json)|crio\.conf|yaml:|toml|unmarshal|strict decoding|invalid kernel flag|client ca file|checkpoint|node-labels|cgroup|validating (runtime )?config|no client provided|is required|must (be|not)"#),
    (Sign::CgroupMismatch, r"is different from docker cgroup driver|expected cgroupspath to be of format|did not receive slice as parent|received systemd slice as parent|cgroup-parent for systemd cgroup should be"),
    (Sign::CgroupV1Refused, r"not run on a host using cgroup v1"),
    (Sign::KernelLimit, r"inotify|too many open files"),
    (Sign::CannotExecute, r"status=203/exec|failed at step exec|failed to (locate executable|execute command)"),
    (Sign::DependencyFailed, r"dependency failed for|with result 'dependency'"),
    (Sign::SwapRefused, r"running with swap|please disable swap"),
    (Sign::RemountedReadOnly, r"remounting filesystem read-only|shutting down filesystem|filesystem has been shut down|forced readonly"),
    (Sign::ImageCleanupFails, r"image garbage collection failed multiple|failed to garbage collect required|is over the high threshold"),
    (Sign::ServiceKilledForMemory, r"result 'oom-kill'|result: oom-kill|killed by the oom killer"),
    (Sign::RuntimeLacksCri, r"failed to load plugin( |.* id=)io\.containerd\.(grpc\.v1\.cri|cri\.v1\.(runtime|images))"),
    (Sign::ContainerTimesOut, r"task (containerd|crio|dockerd|runc|conmon)\S* blocked for more than"),
    (Sign::RuntimeFails, r"container runtime (is down|not ready)|runtimeready=false|containerd exited"),
    (Sign::Pleg, r"pleg is not healthy"),
    (Sign::NetworkNotReady, r"networkready=false|networkpluginnotready|runtime network not ready|network plugin is not ready|unable to update cni config"),
    (Sign::NetworkFails, r"failed to (set ?up|create pod) network (for )?sandbox|networkplugin cni failed to set up"),
    (Sign::RotationFails, r"failed while requesting a signed certificate|unable to rotate cert|certificate request was not signed|no serving certificate available"),
    (Sign::ClockStepped, r"time jumped backwards|clock change detected|time has been changed|system clock (wrong by|was stepped by) -?\d{4}|(forward|backward) time jump|clock (skew|jumped)"),
    (Sign::NotReady, r"node became not ready|skipping pod synchronization"),
    (Sign::Registered, r"successfully registered node|certificate rotation detected"),
    (Sign::BecameReady, r#"just became ready|event="nodeready"|recording nodeready event"#),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let all = PHRASES.iter().map(|(_, text)| text).chain(PLAIN.iter().map(|(_, text)| text));
    RegexSetBuilder::new(all)
        .case_insensitive(true)
        .unicode(false)
        .dfa_size_limit(16 << 20)
        .build()
        .expect("fixed patterns")
});

/// `message` is a line without the journal's own prefix.
pub(crate) fn signs(message: &str) -> Vec<Sign> {
    use Phrase::*;
    let (mut phrases, mut signs) = (0_u64, Vec::new());
    for index in PATTERNS.matches(message.as_bytes()) {
        match index.checked_sub(PHRASES.len()) {
            None => phrases |= 1 << PHRASES[index].0 as u8,
            Some(index) => signs.push(PLAIN[index].0),
        }
    }
    let has = |phrase: Phrase| phrases & 1 << phrase as u8 != 0;
    if has(Hearsay) {
        return Vec::new();
    }
    // What stops the program is never about one pod, whatever words it has.
    let is_node_wide = !has(Workload) || signs.contains(&Sign::Fatal);
    if has(StartingUp) {
        signs.retain(|sign| ![Sign::Pleg, Sign::RuntimeFails, Sign::NotReady].contains(sign));
    }
    if !is_node_wide {
        let told_by_pods = [Sign::CgroupMismatch, Sign::NetworkNotReady, Sign::NetworkFails];
        signs.retain(|sign| told_by_pods.contains(sign));
    }
    let to_runtime = is_node_wide && has(RuntimeCall);
    let to_api = is_node_wide && !to_runtime && (has(ApiCall) || has(Heartbeat));
    let is_invalid_here = is_node_wide && has(Validity) && !has(Peer);
    let is_disk = !has(NotTheNodesDisk);
    let is_oom = has(Oom) && !has(CgroupOom);
    let refuses = has(Refused) || has(NoSuchFile);
    let combined = [
        (Sign::NoSpace, has(Enospc) && is_disk),
        (Sign::ReadOnly, has(Erofs) && has(NodeFolder) && is_disk),
        (Sign::DiskPressure, has(Eviction) && has(Bytes)),
        (Sign::InodePressure, has(Eviction) && has(Inodes)),
        (Sign::MemoryPressure, has(Eviction) && has(Memory)),
        (Sign::OutOfMemory, is_oom && is_node_wide),
        (Sign::ServiceKilledForMemory, is_oom && has(ServiceVictim)),
        (Sign::RuntimeRefuses, to_runtime && refuses),
        (Sign::RuntimeLacksCri, to_runtime && has(Unimplemented) && !is_optional_call(message)),
        (Sign::RuntimeTimesOut, to_runtime && has(Timeout) && !refuses),
        (Sign::ContainerTimesOut, has(ContainerCall) && has(Timeout) && !has(ApiCall)),
        (Sign::ApiUnreachable, to_api && (has(Refused) || has(Timeout) || has(BrokenPath))),
        (Sign::ApiRejects, to_api && has(Rejected) && !has(Peer)),
        (Sign::ApiUntrusted, to_api && has(Untrusted) && !has(Peer)),
        (Sign::HeartbeatFails, to_api && has(Heartbeat) && has(Failure)),
        (Sign::Expired, is_invalid_here && has(After) || has(OwnExpiry) && !has(Validity)),
        (Sign::NotYetValid, is_node_wide && has(Before)),
        (Sign::OutsideValidity, is_invalid_here && !has(Before) && !has(After)),
        (Sign::PeerExpired, has(Validity) && has(Peer) && !has(Before)),
    ];
    signs.extend(combined.into_iter().filter(|(_, holds)| *holds).map(|(sign, _)| sign));
    signs
}

/// The kubelet tries these, and does without them on an older runtime.
fn is_optional_call(message: &str) -> bool {
    message.contains("unknown method") || message.contains("RuntimeConfig")
}
