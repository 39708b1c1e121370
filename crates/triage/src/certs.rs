//! Certificates, and when they expire. [`Expiry`] is the stable `nodeloss.certs/1`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::{Error, Evidence, Quote};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// The file that has it, on the node.
    pub path: String,
    pub role: Role,
    pub subject: String,
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// A running component that still uses an older one, and needs a restart.
    #[serde(default)]
    pub stale: Option<Stale>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Stale {
    pub component: String,
    /// Of the certificate that it serves. `None` for a client, which is only known to have started
    /// before the file changed.
    pub not_after: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    KubeletClient,
    KubeletServing,
    Authority,
    /// The API server cannot serve without it.
    ControlPlane,
    Other,
}

impl Role {
    /// Whether a node stops being Ready when it expires.
    pub(crate) fn is_vital(self) -> bool {
        matches!(self, Self::KubeletClient | Self::Authority | Self::ControlPlane)
    }

    pub(crate) fn of_kubeadm_name(name: &str) -> Self {
        match name {
            "ca" | "etcd-ca" => Self::Authority,
            "apiserver" | "apiserver-etcd-client" | "etcd-server" | "etcd-peer" => {
                Self::ControlPlane
            }
            "kubelet.conf" => Self::KubeletClient,
            _ => Self::Other,
        }
    }

    /// By the names that kubeadm, the kubelet, k3s and RKE2 give their files.
    pub(crate) fn of_path(path: &str) -> Self {
        let mut parts = path.rsplit('/');
        let (file, folder) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        match file.trim_end_matches(".crt") {
            "kubelet-client-current.pem" | "client-kubelet" => Self::KubeletClient,
            "kubelet-server-current.pem" | "kubelet" | "serving-kubelet" => Self::KubeletServing,
            "server-ca" | "client-ca" | "peer-ca" => Self::Authority,
            "serving-kube-apiserver" | "server-client" | "peer-server-client" => Self::ControlPlane,
            name if folder == "etcd" => Self::of_kubeadm_name(&format!("etcd-{name}")),
            name => Self::of_kubeadm_name(name),
        }
    }
}

impl Certificate {
    pub(crate) fn from_der(path: &str, role: Role, der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        // RFC 5280's "no expiry" is a day past the last instant that can be held.
        let instant = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp().min(Timestamp::MAX.as_second())).ok()
        };
        Some(Self {
            path: path.to_owned(),
            role,
            subject: parsed.subject().to_string(),
            serial: parsed.raw_serial_as_string(),
            not_before: instant(parsed.validity().not_before)?,
            not_after: instant(parsed.validity().not_after)?,
            stale: None,
        })
    }

    /// Each certificate in PEM text, in order. Keys are passed over.
    pub(crate) fn from_pem(path: &str, role: Role, text: &str) -> Vec<Self> {
        let blocks = CertificateDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok);
        blocks.filter_map(|der| Self::from_der(path, role, &der)).collect()
    }

    pub(crate) fn is_vital(&self) -> bool {
        self.role.is_vital()
    }

    pub(crate) fn quote(&self) -> Quote {
        Quote::new(&self.path, &format!("valid from {} to {}", self.not_before, self.not_after))
    }
}

pub(crate) fn decode(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64.split_whitespace().collect::<String>()).ok()
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub schema: &'static str,
    pub node: Option<String>,
    /// The node's own clock, which is what its programs go by.
    pub as_of: Timestamp,
    /// Seconds.
    pub warn: i64,
    /// The soonest first.
    pub certificates: Vec<Listing>,
    pub not_seen: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    #[serde(flatten)]
    pub certificate: Certificate,
    pub state: State,
    /// Seconds, and negative once it has expired.
    pub left: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Valid,
    Expiring,
    Expired,
    NotYetValid,
}

impl Expiry {
    pub fn new(evidence: &Evidence, warn: i64) -> Result<Self, Error> {
        let facts = &evidence.facts;
        let none = || {
            let usual = match facts.collected_at {
                Some(_) => "kubeadm's, the kubelet's, k3s's and RKE2's folders have none",
                None => "only evidence from `nodeloss triage --save` has them",
            };
            Error::NoCertificates(
                facts.certificate_gaps.first().map_or(usual, String::as_str).to_owned(),
            )
        };
        let now = facts.collected_at.filter(|_| !facts.certificates.is_empty()).ok_or_else(none)?;
        let listing = |certificate: &Certificate| {
            let left = certificate.not_after.as_second() - now.as_second();
            let state = match left {
                ..0 => State::Expired,
                _ if certificate.not_before > now => State::NotYetValid,
                _ if left <= warn => State::Expiring,
                _ => State::Valid,
            };
            Listing { certificate: certificate.clone(), state, left }
        };
        let mut certificates: Vec<Listing> = facts.certificates.iter().map(listing).collect();
        certificates.sort_by_cached_key(|listing| (listing.left, listing.certificate.path.clone()));
        Ok(Self {
            schema: "nodeloss.certs/1",
            node: facts.host.clone(),
            as_of: now,
            warn,
            certificates,
            not_seen: facts.certificate_gaps.clone(),
        })
    }

    pub fn has_findings(&self) -> bool {
        self.certificates
            .iter()
            .any(|listing| listing.state != State::Valid || listing.certificate.stale.is_some())
    }
}
