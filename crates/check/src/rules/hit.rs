//! What a rule returns.

use nodeloss_engine::Fault;
use nodeloss_input::manifest::{Edit, Field};

use crate::workload::CheckedWorkload;
use crate::{Finding, Impact, Severity};

/// The object that a finding is about.
#[derive(Debug, Clone, Default)]
pub(crate) struct Target {
    pub title: String,
    pub kind: String,
    pub source: Option<usize>,
    /// The file that has it.
    pub origin: String,
    /// Rules silenced for it, beside those in its own annotation.
    pub ignores: Vec<String>,
    pub ignore_reason: Option<String>,
    /// A controller made it.
    pub is_derived: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Hit {
    pub rule: &'static str,
    pub severity: Severity,
    pub target: Target,
    pub field: Field,
    pub message: String,
    pub consequence: String,
    pub help: String,
    /// The faults whose tolerations it is about.
    pub faults: Vec<Fault>,
    /// What tells it from its rule's other findings on the object, in any version of that.
    pub subject: String,
    /// What the fault lets the loss of one node do, if that is more than to degrade the workload.
    pub impact: Option<Impact>,
    /// Alternatives, the best first.
    pub fixes: Vec<Fix>,
}

#[derive(Debug, Clone)]
pub(crate) struct Fix {
    pub summary: String,
    pub edits: Vec<Edit>,
}

impl Target {
    /// `message` reads on from the object's name. The rule's id and severity are filled in later.
    pub fn hit(self, field: Field, message: impl Into<String>) -> Hit {
        Hit {
            rule: "",
            severity: Severity::Error,
            target: self,
            field,
            message: message.into(),
            consequence: String::new(),
            help: String::new(),
            faults: Vec::new(),
            subject: String::new(),
            impact: None,
            fixes: Vec::new(),
        }
    }
}

impl CheckedWorkload<'_> {
    pub fn hit(&self, field: Field, message: impl Into<String>) -> Hit {
        self.target().hit(field, message)
    }
}

impl Hit {
    pub fn so(self, consequence: impl Into<String>) -> Self {
        Self { consequence: consequence.into(), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: help.into(), ..self }
    }

    pub fn about(self, faults: impl IntoIterator<Item = Fault>) -> Self {
        Self { faults: faults.into_iter().collect(), ..self }
    }

    pub fn subject(self, subject: &str) -> Self {
        Self { subject: subject.to_owned(), ..self }
    }

    pub fn impact(self, impact: impl Into<Option<Impact>>) -> Self {
        Self { impact: impact.into(), ..self }
    }

    pub fn note_if(self, is_minor: bool) -> Self {
        Self { severity: if is_minor { Severity::Note } else { self.severity }, ..self }
    }

    pub fn fix(mut self, summary: impl Into<String>, edits: Vec<Edit>) -> Self {
        self.fixes.push(Fix { summary: summary.into(), edits });
        self
    }

    pub fn finding(&self) -> Finding {
        Finding {
            rule: self.rule,
            object: self.target.title.clone(),
            severity: self.severity,
            kind: self.target.kind.clone(),
            message: self.message.clone(),
            consequence: self.consequence.clone(),
            help: self.help.clone(),
            fixable: false,
            field: self.field.clone(),
            location: None,
            baseline_state: None,
            suppression: None,
            source: self.target.source,
            is_derived: self.target.is_derived,
            faults: self.faults.clone(),
            subject: self.subject.clone(),
            origin: self.target.origin.clone(),
        }
    }
}
