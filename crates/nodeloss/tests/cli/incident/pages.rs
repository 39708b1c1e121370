//! The pages, in a real browser.

use serde_json::json;

use super::browser::{Browser, ENTER, TAB};
use super::nodeloss;
use super::world::*;
use crate::build::*;
use crate::run::list;

const NAMES: &str = ".filter + .listing tbody td:first-child";

#[test]
fn a_page_is_drawn_to_scale_and_works_by_keyboard_in_light_and_dark() {
    let Some(browser) = Browser::start() else { return };
    browser.open(&nodeloss("forecast --demo -o html", b"").text());
    assert!(browser.texts("h1")[0].starts_with("Losing a-1: 1 workload never recovers"));
    assert_eq!(browser.texts(NAMES), ["prod/db", "prod/web", "prod/checkout", "kube-system/logs"]);
    assert_eq!(browser.texts(".map .lasting"), ["a-1"]);
    // The replacement's window opens at 6m00.
    let left = |find: &str| {
        browser.evaluate(&format!("{find}.getBoundingClientRect().left")).as_f64().unwrap()
    };
    let tick =
        left("[...document.querySelectorAll('th .ticks span')].find(e => e.textContent == '6m')");
    assert!(
        (left("document.querySelector('[title=\"replacement Ready: 6m00-6m15\"]')") - tick).abs()
            < 1.0
    );
    let chart = browser.evaluate("document.querySelector('.chart svg').ariaLabel");
    assert_eq!(chart, "Of 6 ready replicas, 2 are left at the worst moment");

    browser.press(&format!("/{TAB}{ENTER}"));
    assert_eq!(browser.texts(NAMES), ["kube-system/logs", "prod/checkout", "prod/db", "prod/web"]);
    browser.press(&format!("{TAB}{TAB}{TAB}{ENTER}"));
    assert_eq!(browser.texts(NAMES)[..2], ["prod/checkout", "prod/web"]);
    browser.press(&format!("{ENTER}/PROD toleration"));
    assert_eq!(browser.texts(NAMES), ["prod/web", "prod/checkout"]);
    assert_eq!(browser.texts("[role=status]")[0], "2 of 4");

    for (scheme, is_light) in [("light", true), ("dark", false)] {
        browser.prefer(scheme);
        let red = |property| {
            browser
                .evaluate(&format!("+getComputedStyle(document.body).{property}.match(/\\d+/)[0]"))
                .as_i64()
                .unwrap()
        };
        let contrast = red("backgroundColor") - red("color");
        assert!(contrast.abs() > 180 && (contrast > 0) == is_light, "{scheme}: {contrast}");
    }
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
fn markup_in_names_and_messages_stays_text_and_nothing_is_fetched() {
    let Some(browser) = Browser::start() else { return };
    let markup = "\"'></title></script><img src=x onerror=document.title=1><script>document.title=2</script>&lt;\u{202e}";
    let complaint = condition("Ready", "False", 0).with(json!({"message": markup}));
    let odd =
        json!({"metadata": {"labels": {ZONE: markup}}, "status": {"conditions": [complaint]}});
    let world = World::new(100, 3).up(markup).patch("Node", markup, odd).and(replicas(
        markup,
        &[markup, "a-1"],
        json!({}),
    ));
    let dump = list(&world.and([service(markup, json!({}))]).objects);
    for command in ["forecast --node a-1", "sweep", "postmortem"] {
        browser.open(&nodeloss(&format!("{command} -f - -o html"), &dump).text());
        let shown = markup.replace('\u{202e}', "\\u{202e}");
        assert_eq!(browser.texts(NAMES), [format!("prod/{shown}")], "{command}");
        assert!(browser.texts(".map span").contains(&shown));
        let state = "[document.scripts.length, document.images.length, performance.getEntriesByType('resource').length]";
        assert_eq!(browser.evaluate(state), json!([1, 0, 0]));
        assert!(browser.evaluate("document.title").as_str().unwrap().starts_with("nodeloss: "));
        assert_eq!(browser.complaints(), json!([]));
    }
}

#[test]
fn five_thousand_nodes_are_all_mapped_and_can_all_be_found() {
    let Some(browser) = Browser::start() else { return };
    let nodes = ["a", "b", "c", "d", "e"].map(|name| zone(name, 1000)).concat();
    let apps = names("a", 1000)
        .into_iter()
        .flat_map(|node| replicas(&format!("on-{node}"), &[node], json!({})));
    let dump = list(&nodes.into_iter().chain(apps).collect::<Vec<_>>());
    browser.open(&nodeloss("sweep -f - --only node -o html", &dump).text());
    assert_eq!((browser.texts(".map span").len(), browser.texts(".map .down").len()), (5000, 1000));
    assert_eq!(browser.texts("[role=status]"), ["100 of 1000", "3", "100 of 5000"]);
    browser.evaluate("document.querySelector('.more').focus()");
    browser.press(&ENTER.to_string());
    assert_eq!(browser.texts(NAMES).len(), 600);
    browser.press("/a-999");
    assert_eq!(browser.texts(".listing tbody td:first-child"), ["prod/on-a-999", "a-999"]);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
}
