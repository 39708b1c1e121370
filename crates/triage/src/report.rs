//! A diagnosis. What is serialised here is the stable `nodeloss.triage/1`.

use serde::{Deserialize, Serialize, Serializer};

use crate::redact::redact;
use crate::view::Eviction;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub schema: &'static str,
    pub node: Option<String>,
    pub cause: Cause,
    /// `None` if the cause is unknown.
    pub confidence: Option<Confidence>,
    pub summary: String,
    pub evidence: Vec<Quote>,
    /// Faults that follow from the cause, and should go with it.
    pub symptoms: Vec<Remark>,
    pub other_faults: Vec<Remark>,
    pub ruled_out: Vec<Remark>,
    pub not_seen: Vec<String>,
    /// The repair, or what to collect next if the cause is unknown.
    pub steps: Vec<Step>,
    /// What the API shows, in words.
    pub cluster: Vec<String>,
    pub eviction: Option<Eviction>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemas", schemars(rename_all = "kebab-case"))]
pub enum Cause {
    KubeletStopped,
    KubeletConfig,
    SwapEnabled,
    CertificateExpired,
    ClockSkew,
    RuntimeDown,
    RuntimeHung,
    DiskFull,
    InodesExhausted,
    FilesystemReadOnly,
    MemoryExhausted,
    PidsExhausted,
    CpuStarved,
    KernelFault,
    CredentialsRefused,
    NodeNameMismatch,
    EtcdUnhealthy,
    ApiUnreachable,
    CniNotReady,
    Healthy,
    Unknown,
}

impl Cause {
    pub fn id(self) -> &'static str {
        match self {
            Self::KubeletStopped => "kubelet-stopped",
            Self::KubeletConfig => "kubelet-config",
            Self::SwapEnabled => "swap-enabled",
            Self::CertificateExpired => "certificate-expired",
            Self::ClockSkew => "clock-skew",
            Self::RuntimeDown => "runtime-down",
            Self::RuntimeHung => "runtime-hung",
            Self::DiskFull => "disk-full",
            Self::InodesExhausted => "inodes-exhausted",
            Self::MemoryExhausted => "memory-exhausted",
            Self::FilesystemReadOnly => "filesystem-read-only",
            Self::PidsExhausted => "pids-exhausted",
            Self::CpuStarved => "cpu-starved",
            Self::KernelFault => "kernel-fault",
            Self::CredentialsRefused => "credentials-refused",
            Self::NodeNameMismatch => "node-name-mismatch",
            Self::EtcdUnhealthy => "etcd-unhealthy",
            Self::ApiUnreachable => "api-unreachable",
            Self::CniNotReady => "cni-not-ready",
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    /// A lead: other causes leave the same evidence.
    Low,
    /// One kind of evidence shows it, and none speaks against it.
    Medium,
    /// The failing program names it, or two kinds of evidence agree.
    High,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Suspect {
    Kubelet,
    Swap,
    Runtime,
    Disk,
    Memory,
    Pids,
    Cpu,
    Kernel,
    Certificates,
    Credentials,
    Clock,
    Etcd,
    Api,
    Cni,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Remark {
    pub suspect: Suspect,
    pub summary: String,
    pub evidence: Vec<Quote>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Quote {
    /// A file of the bundle with its line, a file on the node, or an API object.
    pub source: String,
    pub text: String,
}

impl Quote {
    pub(crate) fn new(source: impl Into<String>, text: &str) -> Self {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Self { source: source.into(), text: redact(&text) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Step {
    pub summary: String,
    pub commands: Vec<String>,
    /// It deletes data, or stops running pods.
    pub destructive: bool,
}
