//! A drill's report, which no real run gives twice alike.

use nodeloss_drill::{Drill, Ending, Probe, Run, Score, Subject, Window, WorkloadScore, steps};
use nodeloss_forecast::{Kind, Lasting, Range};
use nodeloss_incident::History;
use nodeloss_incident::postmortem::postmortem;
use nodeloss_model::{Settings, Span, Version};
use nodeloss_render::Detail;

fn run(controller: &str, back_after: f64) -> Run {
    let subject = |kind, object: &str| Subject { kind, object: object.to_owned(), taint: None };
    let window = |earliest| Window { earliest, latest: earliest + 1, certain: true };
    let (unknown, ready) =
        (subject(Kind::NodeUnknown, "a-1"), subject(Kind::ReplacementReady, "prod/web"));
    let windows = [(unknown.clone(), window(5)), (ready.clone(), window(37))];
    let workload = WorkloadScore {
        name: "prod/web".to_owned(),
        before: 2,
        lowest: 0,
        forecast_lowest: Range(0, 0),
        back_after: Some(back_after),
        forecast_back_after: Lasting(Some(37), Some(38)),
        inside_forecast: back_after < 41.0,
        max_recovery: None,
        misses_objective: false,
    };
    let mut score = Score {
        pending: Default::default(),
        seconds: 50.0,
        slack: 1.5,
        inside_forecast: false,
        missed_objectives: 0,
        steps: steps::compare(&windows, &[(unknown, 5.4), (ready, back_after)], 50.0, 1.5),
        workloads: vec![workload],
    };
    score.check_objectives(&[("prod/web".to_owned(), Span::secs(40))].into());
    let samples = vec![(1.0, Some("HTTP 503".to_owned())), (4.0, None)];
    Run {
        controller: controller.to_owned(),
        ending: Ending::Completed,
        why: None,
        score,
        probes: vec![Probe::new("http://shop/".to_owned(), samples)],
        postmortem: postmortem(
            &History::default(),
            &Settings::defaults(Version::NEWEST),
            None,
            nodeloss_model::Time::MIN,
        ),
        checklist: None,
    }
}

#[test]
fn it_compares_the_controllers_and_says_that_it_was_sped_up() {
    let drill = Drill {
        schema: Drill::SCHEMA,
        sandbox: true,
        speed: 10,
        runs: vec![run("upstream", 45.0), run("nodeloss", 37.5)],
        warnings: Vec::new(),
        notes: vec!["Not loaded: Pod prod/\u{7}: its name is not valid".to_owned()],
    };
    let text = nodeloss_render::drill(&drill, Detail::Brief);
    insta::assert_snapshot!(anstream::adapter::strip_str(&text).to_string());
}
