//! One file's text with its values: where an object's fields are, and edits to them.

use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use super::field::Step;
use super::form::Form;
use super::tree::{self, Node, Unreadable, column, line_end, line_start};
use super::{Edit, Field, Object, mask, splice};

/// A longer value is shown by its first line.
const MOST_LINES_SHOWN: usize = 8;
/// A longer line is minified, and would show nothing that helps.
const LONGEST_LINE_SHOWN: usize = 400;

pub struct Sheet {
    form: Form,
    text: String,
    documents: Vec<Document>,
    line_starts: Vec<usize>,
    /// The name, the document and the way to each object that has a name.
    objects: Vec<(String, usize, Field)>,
}

/// Parsed alone, so that an edit costs one document and not the file.
struct Document {
    /// What to add to an offset in `root` to get one in the text.
    shift: isize,
    root: Rc<Node>,
}

impl Document {
    fn in_text(&self, offset: usize) -> usize {
        offset.saturating_add_signed(self.shift)
    }

    fn start(&self) -> usize {
        self.in_text(self.root.span.start)
    }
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unedited {
    #[error("its text was not found in the file")]
    NotFound,
    #[error("its YAML is laid out in a way that cannot be edited safely")]
    Layout,
    #[error("the edit would also change what shares its YAML anchor")]
    Shared,
}

impl Sheet {
    pub fn new(saved: &[u8]) -> Result<Self, Unreadable> {
        let undecoded =
            || Unreadable { line: 1, cause: "this is not text, or is over 32 MiB".into() };
        let (form, text) = Form::decode(saved).ok_or_else(undecoded)?;
        let documents = tree::parse(&text)?.into_iter().map(|root| Document { shift: 0, root });
        let (documents, line_starts) = (documents.collect(), line_starts(&text));
        let mut sheet = Self { form, text, documents, line_starts, objects: Vec::new() };
        for (number, document) in sheet.documents.iter().enumerate() {
            let mut found = Vec::new();
            named_objects(&document.root, Field::default(), &mut found);
            sheet.objects.extend(found.into_iter().map(|(name, way)| (name, number, way)));
        }
        sheet.objects.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(sheet)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// In the form in which it was saved.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.form.encode(&self.text)
    }

    /// The JSON of each document.
    pub fn documents(&self) -> Vec<Value> {
        self.documents.iter().map(|document| document.root.to_json()).collect()
    }

    pub(super) fn has_objects(&self) -> bool {
        let is_object = |node: &Node| node.get("kind").or(node.get("items")).is_some();
        self.documents.iter().any(|document| is_object(&document.root))
    }

    pub(super) fn masked(&self) -> Option<String> {
        mask::mask(&self.text, self.documents.iter().map(|document| &*document.root))
    }

    /// Where the field is, or if it is absent the object's name.
    pub fn place(&self, object: &Object, field: &Field) -> Option<Place> {
        let (document, way) = self.find(object)?;
        let document = &self.documents[document];
        let node = descend(&document.root, way)?;
        let span = [field, &Field::of("metadata.name"), &Field::of("metadata")]
            .into_iter()
            .find_map(|field| span_of(node, field))?;
        Some(self.place_of(document.in_text(span.start)..document.in_text(span.end)))
    }

    /// The position of a field in a file that is one document, such as a configuration.
    pub fn line_of(&self, field: &Field) -> Option<usize> {
        Some(self.line_at(span_of(&self.documents.first()?.root, field)?.start))
    }

    /// Makes all of the edits or none. Edit a file's objects from the last to the first, since an
    /// object is known by its line.
    pub fn edit(&mut self, object: &Object, edits: &[Edit]) -> Result<(), Unedited> {
        let (number, way) = self.find(object).ok_or(Unedited::NotFound)?;
        let start_of = |document: &Document| line_start(&self.text, document.start());
        let document = &self.documents[number];
        // An empty document has no place of its own, so it goes with the one before.
        let next = self.documents[number + 1..].iter().find(|next| !next.root.span.is_empty());
        let whole = start_of(document)..next.map_or(self.text.len(), start_of);
        let mut text = self.text.get(whole.clone()).ok_or(Unedited::Layout)?.to_owned();
        let parse = |text: &str| tree::parse(text).ok()?.into_iter().next();
        let (mut expected, mut root) =
            (document.root.to_json(), parse(&text).ok_or(Unedited::Layout)?);
        let ending =
            if self.text[line_end(&self.text, 0)..].starts_with("\r\n") { "\r\n" } else { "\n" };
        for edit in edits {
            let mut attempt = || {
                edit.apply(way.reach(&mut expected)?)?;
                let (span, new) = splice::splice(&text, descend(&root, way)?, edit)?;
                text.get(span.clone())?;
                text.replace_range(span, &new.replace("\r\n", "\n").replace('\n', ending));
                parse(&text)
            };
            root = attempt().ok_or(Unedited::Layout)?;
        }
        // Whatever the layout, the text must now say exactly what was meant.
        if root.to_json() != expected {
            return Err(if text.contains('&') { Unedited::Shared } else { Unedited::Layout });
        }
        self.documents[number] = Document { shift: whole.start.cast_signed(), root };
        for later in &mut self.documents[number + 1..] {
            later.shift += text.len().cast_signed() - whole.len().cast_signed();
        }
        self.text.replace_range(whole, &text);
        self.line_starts = line_starts(&self.text);
        Ok(())
    }

    /// Of the objects that fit, the one nearest to the line at which it was read.
    fn find(&self, object: &Object) -> Option<(usize, &Field)> {
        let name = &*object.name.name;
        let namesakes = self.objects[self.objects.partition_point(|own| &*own.0 < name)..].iter();
        let candidates =
            namesakes.take_while(|own| own.0 == name).filter_map(|(_, number, way)| {
                let document = &self.documents[*number];
                let node = descend(&document.root, way)?;
                let agrees = |own: Option<&Node>, wanted: &str| {
                    own.and_then(Node::text).is_none_or(|own| own.is_empty() || own == wanted)
                };
                let fits = agrees(node.get("kind"), &object.kind)
                    && agrees(node.get("metadata")?.get("namespace"), &object.name.namespace);
                fits.then(|| {
                    (
                        self.line_at(document.in_text(node.span.start)).abs_diff(object.line),
                        *number,
                        way,
                    )
                })
            });
        candidates.min_by_key(|(distance, ..)| *distance).map(|(_, number, way)| (number, way))
    }

    fn line_at(&self, at: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= at)
    }

    fn place_of(&self, Range { start, mut end }: Range<usize>) -> Place {
        let (text, line) = (&self.text, self.line_at(start));
        if self.line_at(end) - line >= MOST_LINES_SHOWN {
            end = line_end(text, start);
        }
        let lines = line_start(text, start)..line_end(text, end);
        let is_legible = text[lines.clone()].lines().all(|line| line.len() <= LONGEST_LINE_SHOWN);
        Place {
            line,
            column: column(text, start) + 1,
            end_line: self.line_at(end),
            end_column: column(text, end) + 1,
            excerpt: is_legible.then(|| Excerpt {
                marked: start - lines.start..end - lines.start,
                text: text[lines].to_owned(),
            }),
        }
    }
}

fn line_starts(text: &str) -> Vec<usize> {
    [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1)).collect()
}

fn descend<'a>(root: &'a Node, way: &Field) -> Option<&'a Node> {
    way.0.iter().try_fold(root, |node, step| node.child(step))
}

/// With its key.
fn span_of(object: &Node, field: &Field) -> Option<Range<usize>> {
    let parent = descend(object, &field.parent())?;
    match field.0.last()? {
        Step::Key(key) => Some(parent.entry(key)?.span()),
        item => Some(parent.child(item)?.span.clone()),
    }
}

fn named_objects(node: &Node, way: Field, found: &mut Vec<(String, Field)>) {
    let (list, list_way) =
        node.get("items").map_or((node, way.clone()), |own| (own, way.key("items")));
    for (position, item) in list.items().iter().enumerate() {
        named_objects(item, list_way.item(position), found);
    }
    let name = |key| node.get("metadata")?.get(key)?.text().filter(|name| !name.is_empty());
    found.extend(name("name").or_else(|| name("generateName")).map(|name| (name.to_owned(), way)));
}
