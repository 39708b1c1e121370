//! Times `sweep` and `forecast` beside jq, and `plan` beside `sweep`, and holds each ratio against its target. It needs jq,
//! gzip and GNU time.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `NODELOSS_NODES` | The large clusters' size. Growth is measured from a tenth of it | 5000 |
//! | `NODELOSS_SMALL_NODES` | The small cluster's size | 20 |
//! | `NODELOSS_RUNS` | How often each process runs | 5 |
//! | `NODELOSS_ONLY` | One part to run: `production`, `small`, `easy` or `plan` | All |
//! | `NODELOSS_DUMPS` | The folder for `production-5000.json` and the others | `target/tmp` |
//! | `NODELOSS_BIN` | The binary to measure | The one just built |

#[path = "../common/mod.rs"]
mod common;
mod dumps;
mod easy;
mod layout;
mod objects;
mod pools;
mod production;
mod timing;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use common::targets::{self, Target};
use common::variables;
use dumps::Dumps;
use objects::Mix;
use timing::{Job, file_size, side_by_side};

const PRODUCTION: (&str, Mix) = ("production", production::generate);
const EASY: (&str, Mix) = ("easy", easy::generate);

const JQ: Job = Job { title: "jq", script: r#"jq '.items | length' "$1""# };
const SWEEP: Job = Job { title: "sweep", script: r#""$2" sweep -o json -f "$1""# };
/// It exits with 1 when it proposes a step.
const PLAN: Job = Job { title: "plan", script: r#""$2" plan -o json -f "$1"; [ $? -lt 2 ]"# };
/// With a plan's objective, which it has to miss somewhere.
const JUDGED_SWEEP: Job = Job {
    title: "sweep with an objective",
    script: r#""$2" sweep --max-recovery 2m -o json -f "$1"; [ $? -lt 2 ]"#,
};
const PIPED_SWEEP: Job =
    Job { title: "sweep from a pipe", script: r#"cat "$1" | "$2" sweep -o json -f -"# };
const NODE_FORECAST: Job =
    Job { title: "forecast of a node", script: r#""$2" forecast --node node-0 -o json -f "$1""# };
const ZONE_FORECAST: Job =
    Job { title: "forecast of a zone", script: r#""$2" forecast --zone zone-a -o json -f "$1""# };

struct Settings {
    nodes: usize,
    small_nodes: usize,
    rounds: usize,
    dumps: Dumps,
}

type Part = fn(&Settings) -> Result<Vec<Target>>;
const PARTS: [(&str, Part); 4] = [
    ("production", production_mix),
    ("small", small_clusters),
    ("easy", easy_mix),
    ("plan", plans),
];

fn plans(Settings { nodes, small_nodes, rounds, dumps }: &Settings) -> Result<Vec<Target>> {
    let made = vec![dumps.json(PRODUCTION, *nodes)?, dumps.json(PRODUCTION, *small_nodes)?];
    let target = |json: &std::path::PathBuf| {
        let [sweep, plan] = side_by_side(*rounds, [(JUDGED_SWEEP, json), (PLAN, json)])?;
        let name = format!("Plan of {} over its sweep", dumps::name_of(json));
        Ok(Target::new(&name, plan.seconds / sweep.seconds, 10.0))
    };
    [made, dumps.other_small_clusters()?].concat().iter().map(target).collect()
}

fn production_mix(Settings { nodes, rounds, dumps, .. }: &Settings) -> Result<Vec<Target>> {
    let (json, tenth) = (&*dumps.json(PRODUCTION, *nodes)?, &*dumps.json(PRODUCTION, nodes / 10)?);
    let runs =
        [(JQ, json), (SWEEP, json), (SWEEP, tenth), (NODE_FORECAST, json), (ZONE_FORECAST, json)];
    let [jq, full, tenth, node, zone] = side_by_side(*rounds, runs)?;
    Ok(vec![
        Target::new("Production: sweep over jq", full.seconds / jq.seconds, 1.0 / 4.0),
        Target::new(
            "Production: peak memory over the file",
            full.bytes / file_size(json)?,
            1.0 / 6.0,
        ),
        Target::new(
            "Production: time for ten times the cluster",
            full.seconds / tenth.seconds,
            12.0,
        ),
        Target::new("Production: memory for ten times the cluster", full.bytes / tenth.bytes, 12.0),
        Target::new(
            "Production: forecast of a node over jq",
            node.seconds / jq.seconds,
            1.0 / 12.0,
        ),
        Target::new("Production: forecast of a zone over jq", zone.seconds / jq.seconds, 1.0 / 8.0),
    ])
}

fn small_clusters(Settings { small_nodes, rounds, dumps, .. }: &Settings) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for json in
        [vec![dumps.json(PRODUCTION, *small_nodes)?], dumps.other_small_clusters()?].concat()
    {
        let [jq, sweep] = side_by_side(*rounds, [(JQ, &json), (SWEEP, &json)])?;
        let name = format!("Small: sweep of {} over jq", dumps::name_of(&json));
        targets.push(Target::new(&name, sweep.seconds / jq.seconds, 6.0));
    }
    Ok(targets)
}

fn easy_mix(Settings { nodes, rounds, dumps, .. }: &Settings) -> Result<Vec<Target>> {
    let (json, tenth) = (&*dumps.json(EASY, *nodes)?, &*dumps.json(EASY, nodes / 10)?);
    let (yaml, gzip) = (&*dumps.yaml(EASY, *nodes)?, &*dumps::gzip(json)?);
    let runs = [
        (JQ, json),
        (SWEEP, json),
        (PIPED_SWEEP, json),
        (SWEEP, gzip),
        (SWEEP, yaml),
        (SWEEP, tenth),
    ];
    let [jq, full, piped, gzip, yaml, tenth] = side_by_side(*rounds, runs)?;
    let peak = [full, piped, gzip, yaml].iter().map(|cost| cost.bytes).fold(0.0, f64::max);
    Ok(vec![
        Target::new("Easy: sweep over jq", full.seconds / jq.seconds, 1.0 / 17.0),
        Target::new(
            "Easy: sweep of YAML over jq on the JSON",
            yaml.seconds / jq.seconds,
            1.0 / 2.0,
        ),
        Target::new(
            "Easy: peak memory in any form over the JSON",
            peak / file_size(json)?,
            1.0 / 8.0,
        ),
        Target::new("Easy: time for ten times the cluster", full.seconds / tenth.seconds, 12.0),
        Target::new("Easy: memory for ten times the cluster", full.bytes / tenth.bytes, 12.0),
    ])
}

fn main() -> Result<ExitCode> {
    let only = std::env::var_os("NODELOSS_ONLY");
    let is_chosen = |(name, _): &(&str, Part)| only.as_ref().is_none_or(|only| only == name);
    ensure!(PARTS.iter().any(is_chosen), "NODELOSS_ONLY must be production, small, easy or plan");
    let settings = Settings {
        nodes: variables::number("NODELOSS_NODES", 5000, 30)?,
        small_nodes: variables::number("NODELOSS_SMALL_NODES", 20, 3)?,
        rounds: variables::number("NODELOSS_RUNS", 5, 1)?,
        dumps: Dumps::open()?,
    };
    let mut all = Vec::new();
    for (_, part) in PARTS.into_iter().filter(is_chosen) {
        all.extend(part(&settings)?);
    }
    Ok(ExitCode::from(u8::from(!targets::report(&all))))
}
