//! Decodes one spec for the replicas of a template. They lie side by side in a dump, and their spec
//! is most of their text.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use memchr::memmem;
use nodeloss_model::Pod;

use super::pod::{DecodedSpec, Status};
use super::pod_spec::Spec;
use super::shared::lock;
use super::{Content, Kept, Shared, resize};
use crate::Piece;
use crate::error::Flaw;
use crate::json::Cursor;

/// Admission gives each pod a volume with this name and five random characters
/// (`plugin/pkg/admission/serviceaccount/admission.go`). The names of volumes are not read.
const TOKEN_VOLUME: &str = "kube-api-access-";
const MOST_RECENT: usize = 8;

/// The newest is first.
#[derive(Default)]
pub(super) struct RecentSpecs(Mutex<VecDeque<Arc<Known>>>);

struct Known {
    pattern: Pattern,
    decoded: DecodedSpec,
    /// The pod that had the spec first.
    pod: Pod,
}

/// A spec's text, cut where its replicas differ. [`DecodedSpec`] depends on none of those names.
struct Pattern {
    /// Each is followed by a name, and whether that is the node's.
    pieces: Vec<(Vec<u8>, bool)>,
    end: Vec<u8>,
}

impl Shared {
    pub(super) fn pod(&self, piece: Piece<'_>) -> Result<Kept, Flaw> {
        let (halves, recent) = (split_before_spec(piece.json), &self.recent_specs.0);
        let replica = halves.and_then(|(before, spec)| {
            let (known, (node, after)) = lock(recent)
                .iter()
                .find_map(|known| known.pattern.find(spec).map(|found| (known.clone(), found)))?;
            let json = [before, b"{\"nodeName\":\"", node, b"\"}", after].concat();
            // An error is left to the whole text, which has the right lines.
            Some((known, self.identify("Pod", Piece { json: &json, ..piece }).ok()?))
        });
        let (known, (name, version, pod)) = match replica {
            Some((known, identified)) => (Some(known), identified),
            None => (None, self.identify::<Spec, Status>("Pod", piece)?),
        };
        let held = pod.status.is_resizing().then(|| resize::held(piece)).transpose()?;
        let devices = pod.status.device_resources();
        let (pod, control_plane) = match known {
            Some(known) => pod.with_spec(name, held, &known.decoded, Some(&known.pod), self),
            None => {
                let decoded = DecodedSpec::new(&pod.spec, self);
                let model = pod.with_spec(name, held, &decoded, None, self);
                if let Some((_, spec)) = halves {
                    self.recent_specs.add(spec, decoded, &model.0);
                }
                model
            }
        };
        Ok(Kept(version, Content::Pod(Box::new((pod, control_plane, devices)))))
    }
}

impl RecentSpecs {
    /// `text` begins with the spec.
    fn add(&self, text: &[u8], decoded: DecodedSpec, pod: &Pod) {
        let mut containers = decoded.model.stated_requests.containers.iter();
        let reads_token_name = containers.any(|it| it.name.starts_with(TOKEN_VOLUME));
        if let Some(pattern) = Pattern::of(text).filter(|_| !reads_token_name) {
            let known = Arc::new(Known { pattern, decoded, pod: pod.clone() });
            let mut recent = lock(&self.0);
            recent.truncate(MOST_RECENT - 1);
            recent.push_front(known);
        }
    }
}

fn split_before_spec(pod: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut cursor = Cursor(pod);
    let mut key = cursor.key_after(b'{')?;
    while key != b"spec" {
        cursor.value()?;
        key = cursor.key_after(b',')?;
    }
    Some(pod.split_at(pod.len() - cursor.0.len()))
}

/// Splits after the name that the text begins with, which may be empty.
fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
    text.split_at(text.iter().take_while(is_in_name).count())
}

impl Pattern {
    /// `text` begins with a valid spec. `None` if that is written in an unusual way.
    fn of(text: &[u8]) -> Option<Self> {
        let (mut cursor, mut mark, mut names) = (Cursor(text), b'{', Vec::new());
        let position = |cursor: &Cursor<'_>| text.len() - cursor.0.len();
        while mark == b'{' || !cursor.take(b'}') {
            match cursor.key_after(std::mem::replace(&mut mark, b','))? {
                key @ (b"hostname" | b"nodeName") => {
                    let name = cursor.string().filter(|name| split_name(name).1.is_empty())?;
                    names.push((position(&cursor) - 1 - name.len(), key == b"nodeName"));
                }
                b"containers" | b"initContainers" | b"volumes" => {
                    let (start, value) = (position(&cursor), cursor.value()?);
                    let keys: [&[u8]; 2] = [b"\"name\": \"", b"\"name\":\""];
                    let tokens = memmem::find_iter(value, TOKEN_VOLUME)
                        .filter(|at| keys.iter().any(|key| value[..*at].ends_with(key)));
                    names.extend(tokens.map(|at| (start + at + TOKEN_VOLUME.len(), false)));
                }
                _ => _ = cursor.value()?,
            }
        }
        let mut from = 0;
        let pieces = Vec::from_iter(names.into_iter().map(|(at, is_node)| {
            let start = std::mem::replace(&mut from, at + split_name(&text[at..]).0.len());
            (text[start..at].to_vec(), is_node)
        }));
        Some(Self { pieces, end: text[from..position(&cursor)].to_vec() })
    }

    /// If `text` begins with a replica's spec: its node's name, and the text after it.
    fn find<'a>(&self, mut text: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let mut node = &[][..];
        for (piece, is_node) in &self.pieces {
            let (name, rest) = split_name(text.strip_prefix(&piece[..])?);
            (node, text) = (if *is_node { name } else { node }, rest);
        }
        Some((node, text.strip_prefix(&self.end[..])?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Reader;

    fn replica(number: usize) -> Value {
        let token = format!("kube-api-access-ab{number:03}");
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {
            "labels": {"app": "web", "tier": "front"},
            "name": format!("web-{number}"),
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-a"}],
        }, "spec": {
            "containers": [{"name": "web", "resources": {"requests": {"cpu": "1"}}, "volumeMounts": [{"name": token}]}],
            "hostname": format!("web-{number}"),
            "nodeName": format!("node-{number}"),
            "nodeSelector": {"nodeName": "a", "name": "kube-api-access-aaaaa"},
            "terminationGracePeriodSeconds": 30,
            "volumes": [{"name": token}, {"persistentVolumeClaim": {"claimName": "kube-api-access-aaaaa"}}],
        }})
    }

    fn read(text: &str) -> Result<Vec<Pod>, String> {
        let mut reader = Reader::default();
        reader.read("dump", text.as_bytes()).map_err(|error| error.to_string())?;
        Ok(reader.finish().pods)
    }

    #[test]
    fn a_replica_is_found_in_either_layout() {
        for write in [|pod: Value| format!("{pod}"), |pod| format!("{pod:#}")] {
            let pods = [1, 20].map(|number| write(replica(number)));
            let [one, other] =
                pods.each_ref().map(|it| split_before_spec(it.as_bytes()).unwrap().1);
            let (node, after) = Pattern::of(one).unwrap().find(other).unwrap();
            assert_eq!((node, after.trim_ascii()), (&b"node-20"[..], &b"}"[..]));
        }
    }

    #[test]
    fn a_pod_reads_the_same_after_a_replica_as_alone() {
        let first = replica(1).to_string();
        let edits = [
            ("", ""),
            (r#""tier":"front""#, r#""tier":"back""#),
            (r#","tier":"front""#, ""),
            ("apps/v1", "example.com/v1"),
            ("ReplicaSet", "StatefulSet"),
            ("web-a", "web-b"),
            ("ownerReferences", "formerOwners"),
            (r#""cpu":"1""#, r#""cpu":"2""#),
            (r#""nodeName":"a""#, r#""nodeName":"b""#),
            (r#""nodeName":"node-2","#, ""),
            (r#""nodeName":"node-2""#, r#""node\u004eame":"node-2""#),
            (r#""nodeName":"node-2""#, r#""nodeName":2"#),
            (r#""nodeName":"node-2""#, r#""nodeName":"n\u00f6de_2""#),
            (r#""nodeName":"node-2""#, r#""nodeName":"a","nodeName":"b""#),
            (r#""hostname":"web-2","#, r#""hostname":"web-2",,"#),
            (r#""hostname":"web-2","#, r#""hostname":tru,"#),
            (r#""name":"kube-api-access-aaaaa""#, r#""name":"kube-api-access-bbbbb""#),
            (r#""claimName":"kube-api-access-aaaaa""#, r#""claimName":"kube-api-access-bbbbb""#),
            (r#""metadata":{"#, r#""metadata":{"annotations":{"nodeloss.io/rescue":"false"},"#),
            ("]}}", "],}}"),
        ];
        let named = |pod: &str, name: &str| pod.replace(r#""name":"web""#, name);
        let pairs = edits.map(|(old, new)| {
            let second = replica(2).to_string();
            assert!(second.contains(old), "{old}");
            (first.clone(), second.replacen(old, new, 1))
        });
        let containers = (
            named(&first, r#""name":"kube-api-access-aaaaa""#),
            named(&replica(2).to_string(), r#""name":"kube-api-access-bbbbb""#),
        );
        for (first, second) in pairs.into_iter().chain([containers]) {
            let [after, alone] = [&*first, ""].map(|before| {
                read(&format!("{before}\n{second}")).map(|pods| format!("{:?}", pods.last()))
            });
            assert_eq!(after, alone, "{second}");
        }
    }
}
