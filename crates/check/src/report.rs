//! What a check found. What is serialised here is the stable `nodeloss.check/1`.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use nodeloss_engine::Fault;
use nodeloss_forecast::Lasting;
use nodeloss_input::manifest::{Edit, Field, Object, Place};
use serde::{Serialize, Serializer};

use crate::baseline::Assessment;
use crate::rules::DEPENDENCIES;
use crate::{BaselineState, Checklist, Comparison, Suppression};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Error, Self::Warning, Self::Note];

    pub fn name(self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Report {
    pub schema: &'static str,
    /// The most severe first, then what other workloads depend on, then in the order of the input.
    pub findings: Vec<Finding>,
    /// The findings that were silenced.
    pub suppressed: Vec<Finding>,
    /// With a baseline.
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    pub fixes: Vec<Repair>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checklist: Option<Checklist>,
    /// How many were checked.
    pub workloads: usize,
    /// How many custom resources run pods whose recovery could not be judged.
    pub unjudged: usize,
    /// How many findings were left out on request.
    pub silenced: usize,
    /// What could not be judged.
    pub notes: Vec<String>,
    /// Where the times come from, in words.
    #[serde(skip)]
    pub basis: String,
    #[serde(skip)]
    pub(crate) assessments: Vec<Assessment>,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            schema: "nodeloss.check/1",
            findings: Vec::new(),
            suppressed: Vec::new(),
            comparison: None,
            fixes: Vec::new(),
            checklist: None,
            workloads: 0,
            unjudged: 0,
            silenced: 0,
            notes: Vec::new(),
            basis: String::new(),
            assessments: Vec::new(),
        }
    }
}

impl Report {
    /// All of its findings, unless there is a baseline.
    pub fn new_findings(&self) -> impl Iterator<Item = &Finding> + Clone {
        self.findings.iter().filter(|finding| finding.is_new())
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        if finding.suppression.is_some() {
            self.silenced += 1;
            self.suppressed.push(finding);
        } else {
            self.findings.push(finding);
        }
    }

    pub(crate) fn put_in_order(&mut self) {
        for findings in [&mut self.findings, &mut self.suppressed] {
            findings.sort_by_key(|it| (Reverse(it.severity), !it.holds_up_others(), it.source));
            // An operator's objects repeat the faults of its resource, and each other's.
            let key = |it: &Finding| (it.rule, it.object.clone(), it.message.clone());
            let mut seen: HashSet<_> =
                findings.iter().filter(|finding| !finding.is_derived).map(key).collect();
            findings.retain(|finding| !finding.is_derived || seen.insert(key(finding)));
        }
        self.notes.dedup();
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub rule: &'static str,
    pub object: String,
    pub severity: Severity,
    pub kind: String,
    /// What is wrong. It reads on from the object's name.
    pub message: String,
    /// What will happen.
    pub consequence: String,
    pub help: String,
    /// `--fix` corrects it.
    pub fixable: bool,
    #[serde(serialize_with = "as_text", skip_serializing_if = "is_root")]
    #[cfg_attr(feature = "schemas", schemars(with = "String"))]
    pub field: Field,
    #[serde(flatten)]
    pub location: Option<Location>,
    /// With a baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_state: Option<BaselineState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppression: Option<Suppression>,
    /// The position among the input's objects of the one that has `field`.
    #[serde(skip)]
    pub source: Option<usize>,
    /// It was found on something that a controller made.
    #[serde(skip)]
    pub(crate) is_derived: bool,
    /// The faults whose tolerations it is about.
    #[serde(skip)]
    pub(crate) faults: Vec<Fault>,
    /// What tells it from its rule's other findings on the object.
    #[serde(skip)]
    pub(crate) subject: String,
    /// The file that has the object.
    #[serde(skip)]
    pub(crate) origin: String,
}

impl Finding {
    /// It is, unless a baseline has it.
    pub fn is_new(&self) -> bool {
        self.baseline_state != Some(BaselineState::Unchanged)
    }

    /// Whether the recovery of other workloads waits for its object.
    pub fn holds_up_others(&self) -> bool {
        DEPENDENCIES.contains(&self.rule)
    }

    pub(crate) fn plain_name(&self) -> &str {
        plain_name(&self.object)
    }
}

/// Without the kind that a title has if another workload shares its name.
pub(crate) fn plain_name(title: &str) -> &str {
    title.split_once('#').map_or(title, |(name, _)| name)
}

/// Lines and columns count from 1, and columns count characters.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    /// Whole lines from `line` on, and the bytes of them to mark.
    #[serde(skip)]
    pub excerpt: Option<(String, Range<usize>)>,
    /// For a pipe, the template that Helm rendered the object from.
    #[serde(skip)]
    pub helm_template: Option<String>,
}

impl Location {
    /// The name of standard input.
    pub const PIPE: &str = "-";

    /// Without a place, as in a file too large to hold, it is the line on which the object starts.
    pub fn new(file: &str, object: &Object, place: Option<Place>) -> Self {
        let line = object.line;
        let start = Place { line, column: 1, end_line: line, end_column: 1, excerpt: None };
        let Place { line, column, end_line, end_column, excerpt } = place.unwrap_or(start);
        let excerpt = excerpt.map(|excerpt| (excerpt.text, excerpt.marked));
        Self {
            file: file.to_owned(),
            line,
            column,
            end_line,
            end_column,
            excerpt,
            helm_template: None,
        }
    }

    pub fn is_piped(&self) -> bool {
        self.file == Self::PIPE
    }
}

/// The fixes for one workload, proven together.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Repair {
    pub object: String,
    pub kind: String,
    /// The rules that it fixes.
    pub rules: Vec<&'static str>,
    pub changes: Vec<String>,
    /// From the loss until all its pods serve again. `None` if that is not known.
    pub before: Option<Lasting>,
    pub after: Option<Lasting>,
    /// The command, for an object that runs in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// It has been written to its file.
    pub applied: bool,
    #[serde(skip)]
    pub source: usize,
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

fn as_text<S: Serializer>(field: &Field, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(field)
}

fn is_root(field: &Field) -> bool {
    *field == Field::default()
}
