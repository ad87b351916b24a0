//! Deciding from a sample of the sources what the merged collection is like.

use anyhow::{Context, Result, bail};
use balde_value::{Document, Str, Value, doc};

use super::reshape::{Meta, Reshape};
use super::{Layout, Options, Source};
use crate::client::{Listed, Server};
use crate::design::{self, Candidate, Groups, names_identity};
use crate::time::{Evidence, Format, Order, Verdict};

const SAMPLED_SOURCES: usize = 20;
const SAMPLED_DOCUMENTS: usize = 20_000;

pub struct Plan {
    pub reshape: Reshape,
    /// Those of `create`.
    pub options: Document,
    /// It is set last, so that nothing expires before it has been verified.
    pub expiry_seconds: Value,
}

/// The format that reads the most of the field's values, in all sources if need be.
fn find_format(server: &Server, sources: &[Source], field: &Str, sample: &[Document]) -> Result<Format> {
    let mut evidence = Evidence::default();
    sample.iter().for_each(|document| evidence.add(document.get(field)));
    if matches!(evidence.verdict(), Verdict::Ambiguous(_)) {
        for source in sources {
            server.scan(&source.listed.name, Document::new(), |bytes| {
                Ok(Document::from_bytes(bytes).map(|document| evidence.add(document.get(field)))?)
            })?;
        }
    }
    match evidence.verdict() {
        // The first such time is then reported, with its collection and its _id.
        Verdict::NoTime => Ok(Format::Spelled(Order::Ymd)),
        verdict => verdict.into_format(&format!("the field {field:?}"), ""),
    }
}

/// `paths` name fields of the documents, or of `own`, which is the metaField that they have now.
fn plan_meta(paths: &[&str], own: Option<Str>, has_label: bool, sample: &[Document]) -> Result<Option<Meta>> {
    let has = |test: &dyn Fn(&Document) -> bool| sample.iter().any(test);
    let is_object = |name: &&str| has(&|document| document.get(name).as_document().is_some());
    let outer = own.or_else(|| {
        paths.iter().map(|path| path.split('.').next().unwrap_or(path)).find(is_object).map(Str::from)
    });
    let (mut moved_in, mut kept, mut keeps_all) = (Vec::<Str>::new(), Vec::new(), false);
    for path in paths {
        let inner = outer
            .as_ref()
            .and_then(|outer| path.strip_prefix(outer.as_str())?.strip_prefix('.'))
            .unwrap_or(path);
        match &outer {
            Some(outer) if outer == path => keeps_all = true,
            _ if has(&|document| document.contains(path)) => moved_in.push((*path).into()),
            Some(outer) if has(&|document| !document.get(outer).field(inner).is_missing()) => {
                kept.push(inner.into())
            }
            _ => bail!("--meta names {path:?}, which is no field of the documents or of their metaField"),
        }
    }
    let meta = |field, moved_in, kept| Ok(Some(Meta { field, moved_in, kept, sorts_arrays: false }));
    match (outer.filter(|_| keeps_all || !kept.is_empty()), &moved_in[..]) {
        (Some(outer), _) => meta(outer, moved_in, (!keeps_all).then_some(kept)),
        (None, []) if !has_label => Ok(None),
        // One field is the metaField as it is, so queries on it need no change.
        (None, [only]) if !has_label => meta(only.clone(), Vec::new(), None),
        (None, _) => meta(
            if has(&|document| document.contains("meta")) { "series" } else { "meta" }.into(),
            moved_in,
            None,
        ),
    }
}

impl Plan {
    /// `shared` are the words that the pattern of the sources' names spells.
    pub fn make(
        server: &Server,
        sources: &[Source],
        shared: &str,
        target: Option<&Listed>,
        options: &Options,
    ) -> Result<Plan> {
        let picked: Vec<&Source> = sources.iter().step_by(sources.len().div_ceil(SAMPLED_SOURCES)).collect();
        let (mut sample, mut origins) = (Vec::new(), Vec::new());
        for source in &picked {
            sample.extend(server.first(&source.listed.name, SAMPLED_DOCUMENTS / picked.len())?);
            origins.resize(sample.len(), *source);
        }
        let word = design::words(shared).pop().map(|word| {
            word.strip_suffix('s').filter(|one| names_identity(one)).map_or(word.clone(), String::from)
        });
        let usual_field = word
            .filter(|word| names_identity(word) && !sample.iter().any(|document| document.contains(word)));
        let has_labels = sources.iter().any(|source| !source.label.is_empty());
        let mut reshape = Reshape {
            label_field: has_labels.then(|| {
                options.name_field.clone().or(usual_field).unwrap_or_else(|| "source".into()).into()
            }),
            drops_nulls: options.drop_nulls,
            to_number: options.to_number.clone(),
            time: None,
            meta: None,
        };
        let (first, own) = (&sources[0].listed, sources[0].listed.series());
        let mut plan_options = doc! {"collation": first.options.get("collation").clone()};
        if options.layout == Layout::Ordinary {
            return Ok(Plan { reshape, options: plan_options, expiry_seconds: Value::Missing });
        }

        let field = options.time.time.as_deref().map(Str::from).or(own.clone().map(|own| own.time));
        let field = field.or_else(|| design::find_time_field(&sample)).context(
            "no field seems to hold a time; name one with --time, or merge the documents as they are with --layout ordinary",
        )?;
        let format = options
            .time
            .time_format
            .clone()
            .map_or_else(|| find_format(server, sources, &field, &sample), Ok)?;
        let read = |document: &Document| format.read(document.get(&field)).map_or(0, |written| written.ms);
        let times: Vec<i64> = sample.iter().map(read).collect();
        reshape.time = Some((field.clone(), format, options.time.timezone.clone()));
        if options.layout == Layout::Daily {
            return Ok(Plan { reshape, options: plan_options, expiry_seconds: Value::Missing });
        }

        let own_meta = own.as_ref().and_then(|own| own.meta.clone());
        let by_label = Groups::of(origins.iter().map(|source| &source.label));
        let paths: Vec<Str> = match (options.meta.as_deref(), target.and_then(Listed::series)) {
            (Some("" | "none"), _) => Vec::new(),
            (Some(paths), _) => paths.split(',').map(|path| path.trim().into()).collect(),
            (None, _) if own.is_some() => own_meta.iter().cloned().collect(),
            (None, Some(series))
                if let Some(known) = known_paths(server, target, series.meta.clone(), &sample)? =>
            {
                known
            }
            (None, _) => design::split_series(&times, by_label, &Candidate::among(&sample, &field)).0,
        };
        reshape.meta =
            plan_meta(&Vec::from_iter(paths.iter().map(Str::as_str)), own_meta, has_labels, &sample)?;
        reshape.meta.iter_mut().for_each(|meta| meta.sorts_arrays = options.sort_arrays);
        let meta_field = reshape.meta.as_ref().map(|meta| meta.field.clone());
        let meta_of = |(document, source): (&Document, &&Source)| {
            let reshaped = reshape.apply(source, &document.to_bytes()).ok();
            reshaped.zip(meta_field.as_ref()).map(|((document, _), meta)| document.get(meta).clone())
        };
        let interval = Groups::of(sample.iter().zip(&origins).map(meta_of)).usual_interval(&times);
        let granularity = options.granularity.as_deref().unwrap_or(design::granularity_for(interval));
        plan_options.push(
            "timeseries",
            doc! {"timeField": field, "metaField": meta_field, "granularity": granularity},
        );
        let expiry = |source: &Source| source.listed.options.get("expireAfterSeconds").clone();
        let is_shared = sources
            .iter()
            .all(|source| source.listed.series().is_some() && expiry(source) == expiry(&sources[0]));
        Ok(Plan {
            reshape,
            options: plan_options,
            expiry_seconds: is_shared.then(|| expiry(&sources[0])).into(),
        })
    }
}

/// The fields that an earlier run has made the meta value of, so that this one makes the same.
fn known_paths(
    server: &Server,
    target: Option<&Listed>,
    meta: Option<Str>,
    sample: &[Document],
) -> Result<Option<Vec<Str>>> {
    let is_field = |name: &Str| sample.iter().any(|document| document.contains(name));
    let (Some(target), Some(meta)) = (target, meta) else { return Ok(Some(Vec::new())) };
    let stored = server.first(&target.name, 1)?.pop().map(|example| example.part(&meta));
    Ok(stored.map(|stored| stored.into_iter().map(|(name, _)| name).chain([meta]).filter(is_field).collect()))
}
