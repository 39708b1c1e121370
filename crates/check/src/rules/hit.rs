//! What a rule returns.

use nodeloss_engine::Fault;
use nodeloss_input::manifest::{Edit, Field};

use crate::workload::CheckedWorkload;
use crate::{Finding, Severity};

/// The object that a finding is about.
#[derive(Debug, Clone, Default)]
pub(crate) struct Target {
    pub title: String,
    pub kind: String,
    pub source: Option<usize>,
    /// Rules silenced for it, beside those in its own annotation.
    pub ignores: Vec<String>,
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
            source: self.target.source,
            is_derived: self.target.is_derived,
            faults: self.faults.clone(),
        }
    }
}
