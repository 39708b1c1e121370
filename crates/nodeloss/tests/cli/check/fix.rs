//! What `--fix` and `--diff` do, and what they leave alone.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::output::FAULTY;
use super::*;

/// The file after `--fix`, which a second run must leave as it is.
#[track_caller]
fn fixed(saved: &[u8], flags: &str) -> Vec<u8> {
    let folder = folder(&[("app.yaml", saved)]);
    let run = || {
        let ran = check_in(folder.path(), &format!("-f app.yaml --fix {flags}"), b"");
        assert_eq!(ran.stderr, "");
        fs::read(folder.path().join("app.yaml")).unwrap()
    };
    let first = run();
    assert_eq!(first, run());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    first
}

/// Each toleration after the fix, as `key seconds`.
#[track_caller]
fn tolerations_after(object: Value, flags: &str) -> Vec<String> {
    let after: Value = serde_json::from_slice(&fixed(&list(&[object]), flags)).unwrap();
    let brief = |toleration: &Value| {
        format!(
            "{} {}",
            toleration["key"].as_str().unwrap_or("*").trim_start_matches("node.kubernetes.io/"),
            toleration["tolerationSeconds"]
        )
    };
    after["items"][0]["spec"]["template"]["spec"]["tolerations"]
        .as_array()
        .into_iter()
        .flatten()
        .map(brief)
        .collect()
}

#[test]
fn the_diff_shows_what_fix_then_writes() {
    let folder = folder(&[("app.yaml", FAULTY.as_bytes())]);
    let read = || fs::read_to_string(folder.path().join("app.yaml")).unwrap();
    let diff = check_in(folder.path(), "-f app.yaml --fix --diff", b"");
    assert_eq!((diff.code, read()), (Some(1), FAULTY.to_owned()));
    insta::assert_snapshot!(diff.stdout);

    let mut git = std::process::Command::new("git");
    assert_eq!(run(git.current_dir(folder.path()).arg("apply"), diff.stdout.as_bytes()).stderr, "");
    assert_eq!(read().into_bytes(), fixed(FAULTY.as_bytes(), ""));
}

#[test]
fn what_is_left_is_reported_with_the_times_before_and_after() {
    let folder = folder(&[("app.yaml", FAULTY.as_bytes())]);
    let ran = check_in(folder.path(), "-f app.yaml --fix -o json", b"");
    assert_eq!(ran.code, Some(1));
    let report = Found::of(ran);
    report.says("half-tolerated", "db", "only with --fix-stateful");
    assert_eq!(report.grave().len(), 1);
    let web = &report.0["fixes"][0];
    assert_eq!(
        json!([web["before"], web["after"], web["applied"]]),
        json!([[null, null], [350, 365], true])
    );
    assert!(
        check_in(folder.path(), "-f app.yaml --fix --fix-stateful", b"")
            .text()
            .starts_with("Fixed StatefulSet prod/db")
    );
}

#[test]
fn each_fix_does_what_was_meant() {
    let after = |tolerations, flags| {
        tolerations_after(with_tolerations("Deployment", "web", tolerations), flags)
    };
    let all = || json!({"operator": "Exists"});
    assert_eq!(after(json!([all()]), ""), ["not-ready 300", "unreachable 300", "* null"]);
    assert_eq!(
        after(json!([all(), timed(UNREACHABLE, 40)]), ""),
        ["unreachable 40", "not-ready 40", "* null"]
    );
    assert_eq!(
        after(json!([timed(NOT_READY, 40), timed(UNREACHABLE, 300), timed(UNREACHABLE, 40)]), ""),
        ["not-ready 40", "unreachable 40"]
    );
    assert_eq!(
        after(json!([timed("node.kubernetes.io/notReady", 40)]), ""),
        ["not-ready 40", "unreachable 40"]
    );
    assert_eq!(
        after(json!([timed(UNREACHABLE, "40").with(json!({"operator": "exists"}))]), ""),
        ["unreachable 40", "not-ready 40"]
    );
    assert_eq!(after(json!([timed(UNREACHABLE, 2)]), ""), ["unreachable 30", "not-ready 30"]);
    assert_eq!(
        after(json!([timed(UNREACHABLE, 2), timed(NOT_READY, 2)]), "--max-recovery 80s"),
        ["unreachable 15", "not-ready 15"]
    );
    assert_eq!(after(json!([]), "--max-recovery 2m"), ["not-ready 55", "unreachable 55"]);
    assert_eq!(after(json!([]), "--max-recovery 1m"), [""; 0]);
    assert_eq!(after(json!([all()]), "--ignore never-evicted"), ["* null"]);
}

#[test]
fn a_stateful_workloads_toleration_is_never_shortened_unasked() {
    let lists = [
        json!([{"operator": "Exists"}]),
        json!([timed(UNREACHABLE, 30)]),
        json!([timed("node.kubernetes.io/notReady", 30)]),
        json!([timed("", 900), timed(UNREACHABLE, 30)]),
    ];
    for tolerations in lists {
        let spec = || json!({"tolerations": tolerations});
        for object in [
            owner("StatefulSet", "db", 1, spec()),
            deployment("db", 1, spec().with(claiming("data"))),
        ] {
            let saved = list(&[object]);
            assert_eq!(fixed(&saved, "--max-recovery 2m"), saved, "{tolerations}");
            assert_ne!(fixed(&saved, "--fix-stateful"), saved, "{tolerations}");
        }
    }
    let longer = with_tolerations("StatefulSet", "db", json!([timed(UNREACHABLE, 900)]));
    assert_eq!(tolerations_after(longer, ""), ["unreachable 900", "not-ready 900"]);
}

#[test]
fn a_file_keeps_the_form_in_which_it_was_saved() {
    let plain = String::from_utf8(fixed(FAULTY.as_bytes(), "")).unwrap();
    assert_ne!(plain, FAULTY);
    let forms: [fn(&str) -> Vec<u8>; 6] = [
        |text| {
            let mut packer =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            packer.write_all(text.as_bytes()).and_then(|()| packer.finish()).unwrap()
        },
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}# é\n{text}").into(),
        |text| {
            format!("\u{feff}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.trim_end().into(),
    ];
    for (number, form) in forms.into_iter().enumerate() {
        assert!(fixed(&form(FAULTY), "") == form(&plain), "form {number}");
    }
    let legacy = [b"# caf\xe9\n", FAULTY.as_bytes()].concat();
    for (saved, cause) in
        [(legacy, "not valid UTF-8"), (FAULTY.replace('\n', "\r").into(), "CR alone")]
    {
        let folder = folder(&[("app.yaml", &saved)]);
        let ran = check_in(folder.path(), "-f app.yaml --fix", b"");
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{}", ran.stderr);
        assert_eq!(fs::read(folder.path().join("app.yaml")).unwrap(), saved);
    }
}

#[test]
fn a_link_and_a_mode_survive_and_a_read_only_file_is_refused() {
    let folder = folder(&[("a.yaml", FAULTY.as_bytes()), ("real.yaml", FAULTY.as_bytes())]);
    let (real, link) = (folder.path().join("real.yaml"), folder.path().join("link.yaml"));
    symlink(&real, &link).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o444)).unwrap();
    check_in(folder.path(), "-f a.yaml -f link.yaml --fix", b"")
        .refuses("cannot fix link.yaml: it is read-only");
    for unchanged in [&real, &folder.path().join("a.yaml")] {
        assert_eq!(fs::read_to_string(unchanged).unwrap(), FAULTY);
    }

    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    check_in(folder.path(), "-f . --fix", b"");
    assert!(link.is_symlink() && fs::read(&real).unwrap() == fixed(FAULTY.as_bytes(), ""));
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn hard_links_an_owner_and_extended_attributes_survive() {
    let names = ["linked.yaml", "marked.yaml", "owned.yaml"];
    let texts =
        names.map(|name| FAULTY.replace("namespace: prod", &format!("namespace: {}", &name[..5])));
    let folder = folder(&[0, 1, 2].map(|at| (names[at], texts[at].as_bytes())));
    let path = |name| folder.path().join(name);
    fs::hard_link(path("linked.yaml"), path("twin.yaml")).unwrap();
    // These two need a file system that has them, and root.
    let _ = rustix::fs::setxattr(
        path("marked.yaml"),
        "user.team",
        b"a",
        rustix::fs::XattrFlags::empty(),
    );
    let _ = std::os::unix::fs::chown(path("owned.yaml"), Some(1234), Some(5678));
    let identity = |name| {
        let (metadata, mark) = (
            fs::metadata(path(name)).unwrap(),
            rustix::fs::getxattr(path(name), "user.team", &mut [0_u8; 8]),
        );
        (metadata.nlink(), metadata.uid(), metadata.gid(), metadata.mode(), mark)
    };
    let before = names.map(identity);
    assert_eq!(check_in(folder.path(), "-f . --fix", b"").stderr, "");
    assert_eq!(names.map(identity), before);
    for (name, text) in ["twin.yaml", "marked.yaml", "owned.yaml"].into_iter().zip(texts) {
        assert_eq!(fs::read(path(name)).unwrap(), fixed(text.as_bytes(), ""), "{name}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
}

#[test]
fn a_write_that_fails_loses_nothing() {
    let folder = folder(&[("app.yaml", FAULTY.as_bytes())]);
    fs::hard_link(folder.path().join("app.yaml"), folder.path().join("twin")).unwrap();
    let mut limited = std::process::Command::new("/bin/sh");
    let script = r#"trap '' XFSZ && ulimit -f 1 && exec "$0" check app.yaml --fix"#;
    limited.args(["-c", script, env!("CARGO_BIN_EXE_nodeloss")]).env_clear();
    run(limited.current_dir(folder.path()), b"").refuses("cannot fix app.yaml: File too large");
    assert_eq!(fs::read_to_string(folder.path().join("twin")).unwrap(), FAULTY);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_long_list_is_fixed_as_its_diff_says_but_for_what_shares_an_anchor() {
    let item = |kind: &str, number: usize, tolerations: String| {
        format!(
            "- kind: {kind}\n  metadata: {{name: a{number}}}\n  spec:\n    template:\n      spec:\n        tolerations: {tolerations}\n"
        )
    };
    let three = |number| {
        item("Deployment", number, format!("&t{number} [{{operator: Exists}}]"))
            + &item("DaemonSet", number + 100, format!("*t{number}"))
            + &item("Deployment", number + 200, "[{operator: Exists}] # a & b".to_owned())
    };
    let text = format!("kind: List\nitems:\n{}", (0..40).map(three).collect::<String>().trim_end());
    let folder = folder(&[("app.yaml", text.as_bytes())]);
    let diff = check_in(folder.path(), "app.yaml --diff", b"");
    assert_eq!(diff.stderr.matches("shares its YAML anchor").count(), 40, "{}", diff.stderr);
    let mut git = std::process::Command::new("git");
    assert_eq!(run(git.current_dir(folder.path()).arg("apply"), diff.stdout.as_bytes()).stderr, "");
    let applied = fs::read_to_string(folder.path().join("app.yaml")).unwrap();
    assert_eq!(applied, check("-f - --fix", text.as_bytes()).stdout);
    let left = Found::of(check("-f - -o json", applied.as_bytes()));
    assert_eq!(left.all().iter().filter(|finding| finding["rule"] == "never-evicted").count(), 40);
}

#[test]
fn of_two_tolerations_of_one_taint_the_earlier_is_taken_out_and_none_is_moved() {
    let tolerations =
        json!([timed(UNREACHABLE, 600), timed(UNREACHABLE, 30), timed(NOT_READY, 30)]);
    let report = found(&[with_tolerations("Deployment", "web", tolerations)], "");
    assert_eq!(
        report.0["fixes"][0]["changes"],
        json!(["remove the earlier toleration of unreachable"])
    );
}

#[test]
fn standard_input_is_filtered() {
    let ran = check("-f - --fix", FAULTY.as_bytes());
    assert_eq!(ran.stdout.into_bytes(), fixed(FAULTY.as_bytes(), ""));
    assert!(ran.stderr.starts_with("Fixed Deployment prod/web"), "{}", ran.stderr);
    let sound = list(&sound("web"));
    assert_eq!(check("-f - --fix", &sound).text().into_bytes(), sound);
}

#[test]
fn a_value_that_is_shared_by_an_anchor_changes_only_where_it_should() {
    let item = |kind, tolerations| {
        format!(
            "- kind: {kind}\n  metadata: {{name: {kind}}}\n  spec:\n    template:\n      spec:\n        tolerations: {tolerations}\n"
        )
    };
    let text = |first, second| {
        format!(
            "items:\n{}{}kind: List\n",
            item(first, "&all [{operator: Exists}]"),
            item(second, "*all")
        )
    };
    for (first, second) in [("DaemonSet", "Deployment"), ("ReplicaSet", "Deployment")] {
        let after = fixed(text(first, second).as_bytes(), "");
        Found::of(check("-f - -o json", &after)).only("never-evicted", &[]);
        assert_eq!(
            String::from_utf8(after).unwrap().contains("&all [{operator: Exists}]"),
            first == "DaemonSet"
        );
    }
    let shared = text("Deployment", "DaemonSet");
    let ran = check("-f - --fix", shared.as_bytes());
    assert!(
        ran.stdout == shared && ran.stderr.contains("shares its YAML anchor"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_paste_from_a_terminal_is_checked_but_not_edited() {
    let pasted = format!("$ helm template .\n{FAULTY}");
    let ran = check("-f - --fix -o json", pasted.as_bytes());
    assert!(
        ran.stdout == pasted && ran.stderr.starts_with("Cannot fix standard input"),
        "{}",
        ran.stderr
    );
    Found::of(check("-f - -o json", pasted.as_bytes())).says("never-evicted", "web", "\"line\":3");
}

#[test]
fn a_dump_gets_commands_and_is_not_edited() {
    let pod = stored(object("v1", "Pod", "bare", cpu("1").with(tolerating(1))));
    let saved = list(&[stored(deployment("web", 1, tolerating(1))), pod]);
    let folder = folder(&[("dump.json", &saved)]);
    let ran = check_in(folder.path(), "-f dump.json --fix", b"");
    let commands: Vec<_> = ran.stdout.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(
        matches!(commands[..], [only] if only.starts_with("kubectl patch deployment/web -n prod --type=merge -p '{")),
        "{commands:?}"
    );
    assert_eq!((ran.code, fs::read(folder.path().join("dump.json")).unwrap()), (Some(1), saved));
}
