//! The watch's full-screen view.

use nodeloss_incident::changes::Change;
use nodeloss_incident::explain::{Explanation, NodeReport, NodeState, ZoneState};
use nodeloss_incident::{Stamp, about};
use nodeloss_model::Time;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, Wrap};
use unicode_width::UnicodeWidthStr;

use super::explain::{due, headline, pod_groups, title, troubled};
use super::impact;
use nodeloss_model::inert;

const GAUGE: i64 = 10;
const WIDEST_CELL: usize = 44;
/// The log keeps this many lines, whatever the panes above it would like.
const LOG: usize = 4;

pub struct Screen<'a> {
    /// `None` until the cluster has been read.
    pub explanation: Option<&'a Explanation>,
    pub now: Time,
    /// Why the explanation is out of date, or why there is none.
    pub stale: Option<&'a str>,
    /// The oldest first.
    pub log: &'a [Change],
    /// How many of the newest lines are scrolled out of sight.
    pub scrolled: usize,
    /// For the bottom line.
    pub status: &'a str,
}

struct Pane {
    title: &'static str,
    rows: Vec<(Vec<String>, Style)>,
}

fn colour(is_grave: bool, is_amiss: bool) -> Style {
    match (is_grave, is_amiss) {
        (true, _) => Style::new().fg(Color::Red),
        (_, true) => Style::new().fg(Color::Yellow),
        _ => Style::new(),
    }
}

impl Screen<'_> {
    pub fn draw(&self, frame: &mut Frame<'_>) {
        let panes = self.explanation.map(|report| self.panes(report)).unwrap_or_default();
        let banner = self.stale.map(|why| match self.explanation.and_then(|report| report.at) {
            Some(at) => format!("STALE for {}, as of {at}: {why}", about(self.now - at.0)),
            None => format!("Waiting: {why}"),
        });
        let impact = self.explanation.and_then(impact::headline);
        let head =
            Constraint::Length(2 + u16::from(banner.is_some()) + u16::from(impact.is_some()));
        let [head, body, foot] =
            Layout::vertical([head, Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        let lines = [
            banner.map(|text| Line::from(inert(&text)).white().on_red().bold()),
            impact.map(|text| Line::from(inert(&text)).red().bold()),
            self.explanation
                .map(|report| Line::from(inert(&headline(report, self.present(report)))).bold()),
        ];
        frame.render_widget(
            Paragraph::new(lines.into_iter().flatten().collect::<Vec<_>>())
                .wrap(Wrap { trim: true }),
            head,
        );
        let status =
            format!("{}  q quits, arrows scroll the log  {}", Stamp(self.now).dated(), self.status);
        frame.render_widget(Line::from(inert(&status)).dim(), foot);

        let heights = heights(&panes, usize::from(body.height).saturating_sub(LOG + 1));
        let lengths = heights.iter().map(|rows| Constraint::Length(*rows as u16));
        let areas = Layout::vertical(lengths.chain([Constraint::Fill(1)])).split(body);
        for (pane, area) in panes.iter().zip(areas.iter()) {
            frame.render_widget(
                pane.table(usize::from(area.height).saturating_sub(1), self.stale.is_some()),
                *area,
            );
        }
        let area = areas[panes.len()];
        let end = self.log.len().saturating_sub(self.scrolled);
        let shown = &self.log[end.saturating_sub(usize::from(area.height).saturating_sub(1))..end];
        let lines: Vec<Line<'_>> =
            shown.iter().map(|change| super::change(change).into()).collect();
        frame.render_widget(Paragraph::new(lines).block(rule("Changes".to_owned())), area);
    }

    /// A stale view stands still, since nothing says that its countdowns still run.
    fn present(&self, report: &Explanation) -> Time {
        report.at.filter(|_| self.stale.is_some()).map_or(self.now, |at| at.0)
    }

    /// Without the empty ones.
    fn panes(&self, report: &Explanation) -> Vec<Pane> {
        let now = self.present(report);
        let mut zones: Vec<_> = report.zones.iter().collect();
        zones.sort_by_key(|(_, zone)| std::cmp::Reverse((zone.state, zone.down + zone.silent)));
        let zones = zones.into_iter().map(|(name, zone)| {
            let style = colour(zone.state != ZoneState::Normal, zone.down + zone.silent > 0);
            (vec![name.clone(), zone.state.name().to_owned(), zone.why.clone()], style)
        });
        let nodes = troubled(report).into_iter().map(|(name, node)| {
            let ready = node.ready.map(|status| format!("Ready={status}")).unwrap_or_default();
            let taint =
                node.taint_between.map(|window| format!("taint at {window}")).unwrap_or_default();
            let cells = vec![
                name.clone(),
                node.state.name().to_owned(),
                ready,
                lease(report, node, now),
                taint,
            ];
            (cells, colour(node.state != NodeState::Overdue, true))
        });
        let pods = pod_groups(report, false).into_iter().map(|group| {
            let pod = group[0].1;
            (
                vec![title(&group), pod.state.name().to_owned(), due(pod, now), pod.why.clone()],
                colour(pod.stuck, false),
            )
        });
        let workloads = impact::harmed(report).into_iter().map(|row| {
            let (impact::Line { mut cells, is_down }, counts) = (impact::workload(&row), row.1);
            let others = [(counts.starting, "starting"), (counts.pending, "Pending")];
            let others = others.iter().filter(|other| other.0 > 0);
            cells[2].extend(others.map(|(pods, what)| format!(", {pods} {what}")));
            (cells, colour(is_down, true))
        });
        let services = impact::services(report)
            .into_iter()
            .map(|line| (line.cells, colour(line.is_down, true)));
        let findings =
            report.findings.iter().map(|finding| (vec![finding.text.clone()], colour(false, true)));
        let panes = [
            Pane {
                title: "Workloads, and when each is back if nobody acts",
                rows: workloads.collect(),
            },
            Pane { title: "Services", rows: services.collect() },
            Pane { title: "Zones", rows: zones.collect() },
            Pane { title: "Nodes, and Lease age against the grace period", rows: nodes.collect() },
            Pane {
                title: "Findings (run nodeloss explain for next steps)",
                rows: findings.collect(),
            },
            Pane { title: "Pods", rows: pods.collect() },
        ];
        panes.into_iter().filter(|pane| !pane.rows.is_empty()).collect()
    }
}

/// `[######....] 31s of 50s`.
fn lease(report: &Explanation, node: &NodeReport, now: Time) -> String {
    let Some(age) = node.last_heartbeat.map(|at| now - at.0) else { return "no Lease".to_owned() };
    let filled = (age.0.saturating_mul(GAUGE) / report.grace.0.max(1)).clamp(0, GAUGE) as usize;
    format!(
        "[{}{}] {} of {}",
        "#".repeat(filled),
        ".".repeat(GAUGE as usize - filled),
        about(age),
        report.grace
    )
}

/// Each pane's lines, with its title. They take the available lines in turn.
fn heights(panes: &[Pane], lines: usize) -> Vec<usize> {
    let (mut heights, mut free_lines) = (vec![0; panes.len()], lines);
    for line in 1..=lines {
        for (height, _) in heights.iter_mut().zip(panes).filter(|(_, pane)| line <= pane.rows.len())
        {
            let wanted = if line == 1 { 2 } else { 1 };
            if wanted <= free_lines && (line == 1 || *height > 0) {
                (*height, free_lines) = (*height + wanted, free_lines - wanted);
            }
        }
    }
    heights
}

fn rule(title: String) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(Line::from(format!("{title} ")).bold())
}

impl Pane {
    fn table(&self, free_lines: usize, is_stale: bool) -> Table<'static> {
        let shown = &self.rows[..free_lines.min(self.rows.len())];
        let width = |column: usize| {
            shown.iter().map(|(cells, _)| inert(&cells[column]).width()).max().unwrap_or(0)
        };
        let fixed = (0..self.rows[0].0.len() - 1)
            .map(|column| Constraint::Length(width(column).min(WIDEST_CELL) as u16));
        let row = |(cells, style): &(Vec<String>, Style)| {
            Row::new(cells.iter().map(|cell| inert(cell))).style(if is_stale {
                Style::new().dim()
            } else {
                *style
            })
        };
        let title = match shown.len() < self.rows.len() {
            true => format!("{} ({} of {})", self.title, shown.len(), self.rows.len()),
            false => self.title.to_owned(),
        };
        Table::new(shown.iter().map(row), fixed.chain([Constraint::Fill(1)]))
            .column_spacing(2)
            .block(rule(title))
    }
}
