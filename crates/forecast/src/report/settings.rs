//! Lists the settings that a report rests on, each with its source.

use nodeloss_index::{Configuration, VersionSource};
use nodeloss_model::{FLAGS, Settings, Source};

use super::json::{Basis, Setting};

pub(crate) fn settings(configuration: &Configuration) -> Vec<Setting> {
    let settings = &configuration.settings;
    let (source, from) = match configuration.version_source {
        VersionSource::Flag => (Basis::Given, Some("the command line")),
        VersionSource::ApiServer => (Basis::Observed, Some("the API server")),
        VersionSource::NewestKubelet => (Basis::Observed, Some("the newest kubelet")),
        VersionSource::Assumed => (Basis::Assumed, None),
    };
    let (name, value, from) =
        ("kubernetes-version", settings.version.to_string(), from.map(str::to_owned));
    let version = Setting { name, value, source, from, is_default: true };
    let defaults = Settings::defaults(settings.version);
    let flags = FLAGS.iter().filter_map(|flag| {
        let (source, from) = match settings.source(flag.name) {
            Source::Assumed => (Basis::Assumed, None),
            Source::Observed(from) => (Basis::Observed, Some(from.clone())),
            Source::Provider => {
                (Basis::Assumed, Some(format!("{}'s documentation", settings.provider.title)))
            }
            Source::Scenario => (Basis::Given, Some("the scenario".to_owned())),
            Source::Flag => (Basis::Given, Some("the command line".to_owned())),
        };
        let value = (flag.show)(settings)?;
        Some(Setting {
            is_default: Some(&value) == (flag.show)(&defaults).as_ref(),
            name: flag.name,
            value,
            source,
            from,
        })
    });
    std::iter::once(version).chain(flags).collect()
}
