//! Gathers what a check reads, runs it, and finds each finding's place in its file.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::bail;
use nodeloss_index::{Overrides, configure};
use nodeloss_model::{count, did_you_mean};
use nodeloss_what_if::overlay;

use nodeloss_check::{Finding, Location, Options, Report};
use nodeloss_client::Resource;
use nodeloss_input::Tapped;
use nodeloss_input::manifest::{self, File, FileId, Gatherer, Kustomizations, Manifests, Object};

use super::{Arguments, baseline};

/// Beside what a forecast reads.
const EXTRA: [Resource<'static>; 2] = [("/apis/batch/v1", "cronjobs"), crate::source::AUTOSCALERS];

pub struct Input {
    /// Those that are checked, and may be fixed.
    pub files: Vec<File>,
    /// The cluster that `files` go into, or that is checked if there are none.
    base: Option<Manifests>,
    /// `files` go into `base`, and so does the baseline.
    is_rolled_out: bool,
    baseline: Option<Vec<File>>,
    kustomizations: OnceCell<Kustomizations>,
    overrides: Overrides,
    options: Options,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Checked,
    Baseline,
}

pub struct Checked {
    pub report: Report,
    pub objects: Vec<Object>,
    /// The files record a cluster, so editing them would change nothing that runs.
    pub is_dump: bool,
}

impl Input {
    pub fn open(arguments: &Arguments, options: Options) -> anyhow::Result<Self> {
        let Arguments { paths, with, source, settings, .. } = arguments;
        let is_piped = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
        if is_piped(with) && (is_piped(paths) || is_piped(&source.files)) {
            bail!("standard input can hold the cluster or the changes, not both");
        }
        if is_piped(&arguments.baseline)
            && [paths, with, &source.files].iter().any(|it| is_piped(it))
        {
            bail!("standard input can hold the baseline or what is checked, not both");
        }
        let given = files_at(&[(&source.files, false), (paths, true)])?;
        let has_files = !source.files.is_empty() || !paths.is_empty();
        let base = match has_files {
            true if with.is_empty() => None,
            true => Some(manifest::read(&given, None)?),
            false => {
                let mut gatherer = Gatherer::default();
                let mut tap = |seen: Tapped<'_>| gatherer.see(seen);
                let cluster = source.read_tapped(&EXTRA, Some(&mut tap))?;
                Some(gatherer.finish(cluster))
            }
        };
        let (files, roots) = match with.is_empty() {
            true => (given, [&source.files[..], paths].concat()),
            false => (files_at(&[(with, false)])?, with.clone()),
        };
        let baseline =
            options.is_compared.then(|| baseline::open(&arguments.baseline, &roots, &files));
        Ok(Self {
            baseline: baseline.transpose()?,
            is_rolled_out: !with.is_empty(),
            files,
            base,
            kustomizations: OnceCell::new(),
            overrides: settings.0.clone(),
            options: Options {
                namespace: source.namespace.clone(),
                is_live: !has_files && source.is_live(),
                is_fileless: !has_files && with.is_empty(),
                kubectl_flags: source.connection.kubectl_flags(),
                ..options
            },
        })
    }

    pub fn check(&self) -> anyhow::Result<Checked> {
        let mut checked = self.check_files(&self.files, Side::Checked)?;
        if let Some(files) = &self.baseline {
            let baseline = self.check_files(files, Side::Baseline).map_err(baseline::unread)?;
            checked.report.compare_with(baseline.report);
        }
        let Report { findings, suppressed, .. } = &mut checked.report;
        self.locate(findings.iter_mut().chain(suppressed), &checked.objects);
        Ok(checked)
    }

    fn check_files(&self, files: &[File], side: Side) -> anyhow::Result<Checked> {
        let mut manifests = manifest::read(files, self.options.namespace.as_deref())?;
        let (mut options, mut notes) = (self.options.clone(), Vec::new());
        match side {
            Side::Checked => find_kustomize_roles(files, &self.kustomizations, &mut manifests),
            Side::Baseline => find_kustomize_roles(files, &OnceCell::new(), &mut manifests),
        }

        let mut unchanged = None;
        match &self.base {
            Some(base) if self.is_rolled_out => {
                options.first_objects = Some(manifests.objects.len());
                let configuration = configure(&base.cluster, &self.overrides)?;
                (manifests.cluster, notes) =
                    overlay(&base.cluster, &manifests.cluster, &configuration);
                manifests.objects.extend(base.objects.iter().cloned());
            }
            Some(base) if side == Side::Checked => unchanged = Some(base),
            Some(_) => (options.is_live, options.is_fileless) = (false, false),
            None => {}
        }
        let all = unchanged.unwrap_or(&manifests);
        // The namespace may be newer than the baseline.
        if side == Side::Checked {
            self.require_something(all)?;
        }
        let configuration =
            configure(&all.cluster, &self.overrides)?.informed_by(options.policy.as_ref());
        let mut report = nodeloss_check::check(all, &configuration, &options)?;
        report.notes.extend(notes.into_iter().chain(all.warnings.iter().cloned()));
        if manifests.skipped_files > 0 {
            report.notes.push(format!(
                "Skipped {} with no Kubernetes objects.",
                count(manifests.skipped_files, "file")
            ));
        }
        manifests.objects.truncate(options.first_objects.unwrap_or(usize::MAX));
        let is_dump = self.base.is_none() && manifests.is_dump();
        Ok(Checked { report, objects: manifests.objects, is_dump })
    }

    /// By [`Object::origin`]. What is not a file is a member of an archive.
    pub fn files_by_name(&self) -> BTreeMap<&str, (usize, &File)> {
        by_name(&self.files)
    }

    /// Neither a mistyped `-n` nor a lack of rights may read as "no findings".
    fn require_something(
        &self,
        Manifests { cluster, objects, .. }: &Manifests,
    ) -> anyhow::Result<()> {
        if ["pods", "deployments"].iter().all(|resource| cluster.forbidden.contains(*resource)) {
            bail!(
                "not allowed to list pods or deployments in the whole cluster; dump what you are \
                 allowed to read, and pass it with -f"
            );
        }
        let known = || {
            let of_objects = objects.iter().map(|object| &*object.name.namespace);
            of_objects.chain(cluster.namespaces.keys().map(|name| &**name))
        };
        match &self.options.namespace {
            Some(name)
                if known().next().is_some() && known().all(|namespace| namespace != name) =>
            {
                bail!("there is no namespace {name:?} in the input{}", did_you_mean(name, known()))
            }
            _ => Ok(()),
        }
    }

    /// Each file with findings is opened again, one at a time.
    fn locate<'a>(&self, findings: impl Iterator<Item = &'a mut Finding>, objects: &[Object]) {
        let mut by_file: BTreeMap<&str, Vec<(&Object, &mut Finding)>> = BTreeMap::new();
        for finding in findings {
            if let Some(object) = finding.source.and_then(|source| objects.get(source)) {
                by_file.entry(&object.origin).or_default().push((object, finding));
            }
        }
        let files = self.files_by_name();
        for (origin, findings) in by_file {
            let file = files.get(origin).map(|(_, file)| *file);
            let name = if file.is_some_and(|file| file.is_standard_input()) {
                Location::PIPE
            } else {
                origin
            };
            let source_file = file.and_then(|file| file.parsed());
            for (object, finding) in findings {
                let place = source_file
                    .as_ref()
                    .and_then(|source_file| source_file.place(object, &finding.field));
                let piped =
                    source_file.as_ref().filter(|_| file.is_some_and(|file| file.path.is_none()));
                let helm_template = piped
                    .and_then(|source_file| source_file.helm_template(object))
                    .map(str::to_owned);
                finding.location =
                    Some(Location { helm_template, ..Location::new(name, object, place) });
            }
        }
    }
}

fn by_name(files: &[File]) -> BTreeMap<&str, (usize, &File)> {
    files.iter().enumerate().map(|(position, file)| (&*file.name, (position, file))).collect()
}

fn find_kustomize_roles(files: &[File], around: &OnceCell<Kustomizations>, read: &mut Manifests) {
    let by_name = by_name(files);
    // A dump is no reason to search a repository.
    for object in read.objects.iter_mut().filter(|object| !object.is_stored()) {
        if let Some(path) = by_name.get(&*object.origin).and_then(|(_, file)| file.path.as_ref()) {
            let kustomizations = around.get_or_init(|| Kustomizations::around(files));
            object.kustomize = kustomizations.role(path, object);
        }
    }
}

/// Each list says whether its files may lack objects. A file that is reached twice counts once.
pub fn files_at(lists: &[(&[PathBuf], bool)]) -> anyhow::Result<Vec<File>> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for (paths, optional) in lists {
        for path in *paths {
            files.extend(File::all_at(path, *optional)?);
        }
    }
    files.retain(|file| file.path.as_deref().and_then(FileId::of).is_none_or(|id| seen.insert(id)));
    Ok(files)
}
