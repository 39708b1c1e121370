//! One file's text with its values: where an object's fields are, and edits to them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use super::encoding::Encoding;
use super::field::Step;
use super::position::line_end;
use super::rewrite::{Change, Unedited, rewrite};
use super::{Edit, Field, Object};
use crate::error::{Flaw, Unreadable};
use crate::yaml::{self, Node};

/// A longer value is shown by its first line.
const MOST_LINES_SHOWN: usize = 8;
/// A longer line is minified, and would show nothing that helps.
const LONGEST_LINE_SHOWN: usize = 400;
/// `helm template` puts this above each document.
const HELM_SOURCE: &str = "# Source: ";

pub struct SourceFile {
    encoding: Encoding,
    text: String,
    /// Without the empty ones, which have no place in the text.
    documents: Vec<Rc<Node>>,
    line_starts: Vec<usize>,
    /// Where the bytes are that start no character. They give a column without a count of its line.
    continuation_bytes: Vec<usize>,
    /// By name, kind and namespace as they are written, and then in the order of the text.
    objects: HashMap<[String; 3], Vec<ObjectText>>,
}

struct ObjectText {
    document: usize,
    way: Field,
    span: Range<usize>,
}

/// Lines and columns count from 1, and columns count characters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    pub excerpt: Option<Excerpt>,
}

/// Whole lines, from the place's first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Excerpt {
    pub text: String,
    pub marked: Range<usize>,
}

impl SourceFile {
    pub fn new(saved: &[u8]) -> Result<Self, Unreadable> {
        let undecoded = || Flaw::new("this is not text, or is over 32 MiB");
        let (encoding, text) = Encoding::decode(saved).ok_or_else(undecoded)?;
        Self::parse(encoding, text)
    }

    fn parse(encoding: Encoding, text: String) -> Result<Self, Unreadable> {
        let mut documents = yaml::documents(&text)?;
        documents.retain(|root| !root.span.is_empty());
        let mut objects = HashMap::new();
        for (number, root) in documents.iter().enumerate() {
            find_objects(root, number, Field::default(), &mut objects);
        }
        let line_ends = memchr::memchr2_iter(b'\r', b'\n', text.as_bytes());
        let line_ends = line_ends.filter(|at| !text[*at..].starts_with("\r\n"));
        let line_starts = [0].into_iter().chain(line_ends.map(|at| at + 1)).collect();
        let continuation_bytes = (0..text.len()).filter(|at| !text.is_char_boundary(*at)).collect();
        Ok(Self { encoding, text, documents, line_starts, continuation_bytes, objects })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// In the encoding in which it was saved.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encoding.encode(&self.text)
    }

    /// Why it cannot be edited, if its text would not be saved as it was read.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.encoding.obstacle
    }

    /// The JSON of each document that is not empty.
    pub fn documents(&self) -> Vec<Value> {
        self.documents.iter().map(|root| root.to_json()).collect()
    }

    /// The first line of each object, in order.
    pub fn object_lines(&self) -> Vec<usize> {
        let objects = self.objects.values().flatten();
        let mut lines: Vec<_> = objects.map(|object| self.line_at(object.span.start)).collect();
        lines.sort_unstable();
        lines
    }

    pub(super) fn has_objects(&self) -> bool {
        self.documents.iter().any(|root| root.get("kind").or(root.get("items")).is_some())
    }

    /// Where the field is, or if it is absent the object's name.
    pub fn place(&self, object: &Object, field: &Field) -> Option<Place> {
        let found = self.find(object)?;
        let node = self.documents[found.document].descend(&found.way)?;
        let span = [field, &Field::of("metadata.name"), &Field::of("metadata")]
            .into_iter()
            .find_map(|field| span_of(node, field))?;
        Some(self.place_of(span))
    }

    /// The template that Helm rendered the object from.
    pub fn helm_template(&self, object: &Object) -> Option<&str> {
        let number = self.find(object)?.document;
        let after = number.checked_sub(1).map_or(0, |before| self.documents[before].span.end);
        let above = self.text.get(after..self.documents[number].span.start)?;
        above.lines().rev().find_map(|line| line.strip_prefix(HELM_SOURCE)).map(str::trim)
    }

    /// The position of a field in a file that is one document, such as a configuration.
    pub fn line_of(&self, field: &Field) -> Option<usize> {
        Some(self.line_at(span_of(self.documents.first()?, field)?.start))
    }

    /// The file with these objects edited, and for each whether its edits were made.
    pub fn edited(
        &self,
        edits: &[(&Object, Vec<Edit>)],
    ) -> Result<(Self, Vec<Result<(), Unedited>>), Unreadable> {
        let mut results = vec![Err(Unedited::NotFound); edits.len()];
        let found =
            edits.iter().enumerate().filter_map(|(id, (object, _))| Some((id, self.find(object)?)));
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|(_, object)| object.span.start);
        let mut by_document: BTreeMap<usize, Vec<Change<'_>>> = BTreeMap::new();
        for (id, ObjectText { document, way, span }) in found {
            let may_have_anchors = self.text[span.clone()].contains('&');
            let change = Change { id, way, edits: &edits[id].1, may_have_anchors };
            by_document.entry(*document).or_default().push(change);
        }
        let ending =
            if self.text[line_end(&self.text, 0)..].starts_with("\r\n") { "\r\n" } else { "\n" };
        let start_of = |number: usize| {
            let root = self.documents.get(number);
            root.map_or(self.text.len(), |root| self.line_starts[self.line_at(root.span.start) - 1])
        };
        let (mut text, mut copied) = (String::new(), 0);
        for (number, changes) in by_document {
            let (start, end) = (start_of(number), start_of(number + 1));
            text += &self.text[copied..start];
            text += &rewrite(&self.text[start..end], ending, &changes, &mut results);
            copied = end;
        }
        Ok((Self::parse(self.encoding, text + &self.text[copied..])?, results))
    }

    /// Of the objects that fit, the one nearest to the line at which it was read.
    fn find(&self, object: &Object) -> Option<&ObjectText> {
        let line_of = |text: &ObjectText| self.line_at(text.span.start);
        let (kind, namespace) = (&*object.kind, &*object.name.namespace);
        let spellings = [(kind, namespace), (kind, ""), ("", namespace), ("", "")];
        let namesakes = spellings.into_iter().filter_map(|(kind, namespace)| {
            self.objects.get(&[&*object.name.name, kind, namespace].map(str::to_owned))
        });
        let nearest = namesakes.flat_map(|all| {
            let next = all.partition_point(|text| line_of(text) < object.line);
            all[next.saturating_sub(1)..].iter().take(2)
        });
        nearest.min_by_key(|text| line_of(text).abs_diff(object.line))
    }

    fn line_at(&self, at: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= at)
    }

    /// Without its ending.
    fn line_span(&self, line: usize) -> Range<usize> {
        let start = self.line_starts[line - 1];
        let next = self.line_starts.get(line).map_or(self.text.len(), |next| *next);
        start..start + self.text[start..next].trim_end_matches(['\r', '\n']).len()
    }

    fn column_at(&self, at: usize) -> usize {
        let characters = |end: usize| end - self.continuation_bytes.partition_point(|at| *at < end);
        characters(at) - characters(self.line_starts[self.line_at(at) - 1]) + 1
    }

    fn place_of(&self, Range { start, mut end }: Range<usize>) -> Place {
        let line = self.line_at(start);
        if self.line_at(end) - line >= MOST_LINES_SHOWN {
            end = self.line_span(line).end.max(start);
        }
        let end_line = self.line_at(end);
        let lines = self.line_span(line).start..self.line_span(end_line).end.max(end);
        let is_legible =
            (line..=end_line).all(|line| self.line_span(line).len() <= LONGEST_LINE_SHOWN);
        Place {
            line,
            column: self.column_at(start),
            end_line,
            end_column: self.column_at(end),
            excerpt: is_legible.then(|| Excerpt {
                marked: start - lines.start..end - lines.start,
                text: self.text[lines].to_owned(),
            }),
        }
    }
}

/// With its key.
fn span_of(object: &Node, field: &Field) -> Option<Range<usize>> {
    let parent = object.descend(&field.parent())?;
    match field.0.last()? {
        Step::Key(key) => Some(parent.entry(key)?.span()),
        item => Some(parent.child(item)?.span.clone()),
    }
}

fn find_objects(
    node: &Node,
    document: usize,
    way: Field,
    found: &mut HashMap<[String; 3], Vec<ObjectText>>,
) {
    let (list, list_way) =
        node.get("items").map_or((node, way.clone()), |items| (items, way.key("items")));
    for (position, item) in list.items().iter().enumerate() {
        find_objects(item, document, list_way.item(position), found);
    }
    let metadata = |key| node.get("metadata")?.get(key)?.text().filter(|text| !text.is_empty());
    if let Some(name) = metadata("name").or_else(|| metadata("generateName")) {
        let key = [Some(name), node.get("kind").and_then(Node::text), metadata("namespace")];
        let key = key.map(|text| text.unwrap_or_default().to_owned());
        found.entry(key).or_default().push(ObjectText { document, way, span: node.span.clone() });
    }
}
