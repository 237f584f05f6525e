//! A list that changes gets a segment of its own, so that it waits for no other. Afterwards each tier is merged
//! into one segment again. The rules come from the segments, so a list that cannot be read keeps its last good ones.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::cache::{Cache, NamedSegment, Unwritable};
use super::load::{Location, Tier, finish, placed_in, segment_name};
use super::{Compiled, LoadedList};
use crate::config::Config;
use crate::index::Builder;

/// A tier's lists, each with its position in the config.
type Members<'m> = Vec<(usize, &'m LoadedList, &'m Location)>;

/// Whether each tier is the one stored segment that a start would look for.
pub fn is_tidy(config: &Config, compiled: &Compiled) -> bool {
    tiers(compiled)
        .iter()
        .all(|members| sole_segment(config, members).is_some_and(|sole| Cache::of(config).holds(sole)))
}

/// Merges and stores the tiers that need it. Returns the lists that have moved, and the first error.
pub fn tidy(config: &Config, compiled: &Compiled) -> (Vec<(usize, LoadedList)>, Option<anyhow::Error>) {
    let mut moved = Vec::new();
    let mut first_error = None;
    for members in tiers(compiled) {
        match tidy_tier(config, &members) {
            Ok(lists) => moved.extend(members.iter().map(|(at, ..)| *at).zip(lists)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    (moved, first_error)
}

fn tidy_tier(config: &Config, members: &Members) -> Result<Vec<LoadedList>> {
    let cache = Cache::of(config);
    let lists = || members.iter().map(|(_, list, _)| *list);
    let name = segment_name(config, lists());
    let segment = match sole_segment(config, members) {
        Some(sole) if cache.holds(sole) => return Ok(Vec::new()),
        Some(sole) => cache.restore(sole)?,
        None => cache.create(name, |file, scratch| merge(config, members, name, file, scratch))?,
    };
    placed_in(&segment, lists())
}

fn tiers(compiled: &Compiled) -> Vec<Members<'_>> {
    let mut tiers = BTreeMap::<Tier, Members>::new();
    for (at, list) in compiled.lists.iter().enumerate() {
        if let Some(list) = list
            && let Some(location) = &list.location
        {
            tiers.entry(list.tier).or_default().push((at, list, location));
        }
    }
    tiers.into_values().collect()
}

/// The segment that holds these lists and no others, if there is one.
fn sole_segment<'m>(config: &Config, members: &Members<'m>) -> Option<&'m Arc<NamedSegment>> {
    let first = &members.first()?.2.segment;
    let is_shared = members.iter().all(|(.., location)| Arc::ptr_eq(&location.segment, first));
    (is_shared && first.name == segment_name(config, members.iter().map(|(_, list, _)| *list))).then_some(first)
}

fn merge(config: &Config, members: &Members, name: u128, file: &File, scratch: &Path) -> Result<()> {
    // For each old segment, the new number of each part that is still in force.
    let mut sources: Vec<(&Arc<NamedSegment>, Vec<Option<u16>>)> = Vec::new();
    let mut next_part = 0usize;
    for (_, list, Location { segment, first_part }) in members {
        let known = sources.iter().position(|(other, _)| Arc::ptr_eq(other, segment));
        let source = known.unwrap_or_else(|| {
            sources.push((segment, vec![None; segment.segment.parts()]));
            sources.len() - 1
        });
        for new_part in &mut sources[source].1[*first_part..][..list.reports.len()] {
            *new_part = Some(next_part as u16);
            next_part += 1;
        }
    }
    let mut builder = Builder::new(scratch);
    for (source, new_parts) in sources {
        let mut written = Ok(());
        source.segment.rules(|part, rule| {
            if let Some(&Some(part)) = new_parts.get(usize::from(part)) {
                written = builder.add(part, rule);
            }
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        written.map_err(Unwritable::in_folder(scratch))?;
    }
    let reports: Vec<_> = members.iter().map(|(_, list, _)| list.reports.to_vec()).collect();
    finish(config, builder, (name, members[0].1.tier), &reports, (file, scratch), &|_| {})
}
