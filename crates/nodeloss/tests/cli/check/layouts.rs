//! However a manifest is laid out, `--fix` makes the same change and keeps every comment.

use fastrand::Rng;

use super::*;

const CASES: u64 = 150;

/// Writes YAML in a manner of its own.
struct Writer {
    rng: Rng,
    step: usize,
    dash: usize,
    comments: usize,
}

impl Writer {
    fn comment(&mut self, before: &str, after: &str) -> String {
        if self.rng.usize(..5) > 0 {
            return String::new();
        }
        self.comments += 1;
        format!("{before}# note {}: - é.{after}", self.comments)
    }

    fn entries<'a>(&mut self, value: &'a Value) -> Vec<(&'a String, &'a Value)> {
        let mut entries: Vec<_> = value.as_object().unwrap().iter().collect();
        self.rng.shuffle(&mut entries);
        entries
    }

    fn flow(&mut self, value: &Value) -> String {
        match value {
            Value::Array(items) => format!(
                "[{}]",
                items.iter().map(|item| self.flow(item)).collect::<Vec<_>>().join(", ")
            ),
            Value::Object(_) => {
                let pairs = self
                    .entries(value)
                    .into_iter()
                    .map(|(key, child)| format!("{key}: {}", self.flow(child)));
                format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
            }
            Value::String(text)
                if text.starts_with(char::is_alphabetic) && text != "true" && self.rng.bool() =>
            {
                text.clone()
            }
            Value::Null if self.rng.bool() => "~".to_owned(),
            other => other.to_string(),
        }
    }

    fn is_tall(&mut self, value: &Value) -> bool {
        let length =
            value.as_array().map(Vec::len).or(value.as_object().map(|entries| entries.len()));
        length.is_some_and(|length| length > 0) && self.rng.usize(..7) > 0
    }

    fn block(&mut self, value: &Value, column: usize) -> String {
        let (margin, mut text) = (" ".repeat(column), String::new());
        if let Some(items) = value.as_array() {
            for item in items {
                text += &self.comment(&margin, "\n");
                text += &match self.is_tall(item) {
                    true => match self.block(item, column + 2) {
                        inner if inner.trim_start().starts_with('#') => {
                            format!("{margin}-\n{inner}")
                        }
                        inner => format!("{margin}- {}", inner.trim_start()),
                    },
                    false => format!("{margin}- {}{}\n", self.flow(item), self.comment(" ", "")),
                };
            }
            return text;
        }
        for (key, child) in self.entries(value) {
            text += &self.comment(&margin, "\n");
            let (inner, remark) = (
                column + if child.is_array() { self.dash } else { self.step },
                self.comment("  ", ""),
            );
            text += &match child {
                _ if self.is_tall(child) => {
                    format!("{margin}{key}:{remark}\n{}", self.block(child, inner))
                }
                Value::Null if self.rng.bool() => format!("{margin}{key}:{remark}\n"),
                Value::String(lines) if lines.contains('\n') => {
                    let lines = lines.lines().map(|line| format!("{margin}  {line}\n"));
                    format!("{margin}{key}: |{remark}\n{}", lines.collect::<String>())
                }
                _ => format!("{margin}{key}: {}{remark}\n", self.flow(child)),
            };
            if self.rng.usize(..12) == 0 {
                text.push('\n');
            }
        }
        text
    }
}

fn faulty(rng: &mut Rng, app: &str) -> Value {
    let choices = [
        json!({"operator": "Exists"}),
        json!({"key": "gpu", "effect": "NoSchedule"}),
        timed(UNREACHABLE, 2),
        timed(UNREACHABLE, 40),
        timed(NOT_READY, 90),
        timed(NOT_READY, Value::Null),
        timed("node.kubernetes.io/notReady", "50"),
        json!({"key": UNREACHABLE, "value": "true"}),
        json!({"key": NOT_READY, "operator": "Exists", "effect": "NoExecute", "TolerationSeconds": 20}),
    ];
    let tolerations: Vec<_> =
        (0..rng.usize(..4)).map(|_| choices[rng.usize(..choices.len())].clone()).collect();
    let mut spec = json!({"containers": [{"name": "app", "image": "-\n- first\nsecond\n"}]});
    if !tolerations.is_empty() || rng.bool() {
        spec["tolerations"] =
            if tolerations.is_empty() && rng.bool() { Value::Null } else { tolerations.into() };
    }
    let placements = [
        json!({}),
        json!({"affinity": {}}),
        json!({"affinity": null}),
        affinity("podAntiAffinity", "other", HOST),
        spread(app, ZONE, json!({})),
    ];
    deployment(app, 3, spec.with(rng.choice(placements).unwrap()))
}

#[test]
fn every_layout_gets_the_same_fix() {
    let (yaml, json) = (folder(&[]), folder(&[]));
    let name = |seed| format!("{seed}.yaml");
    let mut originals = Vec::new();
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let object = faulty(&mut rng, &format!("app-{seed}"));
        let compact = if rng.bool() { object.to_string() } else { format!("{object:#}") };
        let mut writer =
            Writer { step: rng.usize(1..5), dash: rng.usize(..3) * 2, rng, comments: 0 };
        let text =
            writer.block(&object, 0).replace('\n', if seed % 3 == 0 { "\r\n" } else { "\n" });
        std::fs::write(yaml.path().join(name(seed)), &text).unwrap();
        std::fs::write(json.path().join(name(seed)), compact).unwrap();
        originals.push((object, writer.comments));
    }
    let fix = |folder: &Path| {
        let ran = check_in(folder, "-f . --fix --max-recovery 3m -o json", b"");
        assert_eq!(ran.stderr, "");
        Found::of(ran).0["fixes"].as_array().unwrap().len() as u64
    };
    assert_eq!([fix(yaml.path()), fix(json.path()), fix(yaml.path())], [CASES, CASES, 0]);

    for (seed, (original, comments)) in (0..).zip(originals) {
        let read = |folder: &Path| std::fs::read_to_string(folder.join(name(seed))).unwrap();
        let (text, expected) =
            (read(yaml.path()), serde_json::from_str::<Value>(&read(json.path())).unwrap());
        assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), expected, "{seed}:\n{text}");
        assert_ne!(expected, original);
        assert!(
            (1..=comments).all(|number| text.contains(&format!("# note {number}: - é."))),
            "{seed}:\n{text}"
        );
        assert_eq!(
            text.matches("\r\n").count(),
            if seed % 3 == 0 { text.lines().count() } else { 0 },
            "{seed}"
        );
    }
}
