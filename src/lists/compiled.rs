//! One version of each of a config's lists, searched as one index.

use std::sync::Arc;

use super::cache::{Cache, NamedSegment};
use super::own::Scope;
use super::{CachedDownload, LoadedList, Report, Status, Summary};
use crate::canonical::{Host, Target};
use crate::config::{Config, List};
use crate::index::{Error, Index, Kind, Match, Search, Suffixes, Wait};

pub struct Compiled {
    pub index: Index,
    /// In the order of the config's lists. `None` for one that has no rules to serve yet.
    pub lists: Vec<Option<LoadedList>>,
    pub parts: Vec<Part>,
    /// Whether some rule has a condition on a request's headers.
    pub needs_headers: bool,
    /// For each of the index's parts, its place in `parts`. `None` once a newer version of its list has taken over.
    in_force: Vec<Option<usize>>,
    segments: Vec<Arc<NamedSegment>>,
}

/// A list, one category of it, or the own rules that share a group and an expiry.
pub struct Part {
    pub list: usize,
    /// `ads`, or `ut1/games`.
    pub name: Arc<str>,
    pub category: Option<String>,
    pub scope: Scope,
}

impl Compiled {
    pub fn new(config: &Config, lists: Vec<Option<LoadedList>>) -> Self {
        let mut segments: Vec<Arc<NamedSegment>> = Vec::new();
        for location in lists.iter().flatten().filter_map(|list| list.location.as_ref()) {
            if !segments.iter().any(|other| Arc::ptr_eq(other, &location.segment)) {
                segments.push(location.segment.clone());
            }
        }
        segments.sort_by_key(|named| std::cmp::Reverse(named.segment.size_on_disk()));
        let mut in_force = vec![None; segments.iter().map(|named| named.segment.parts()).sum()];
        let mut parts = Vec::new();
        for (at, loaded) in lists.iter().enumerate() {
            let Some(LoadedList { location: Some(location), reports, .. }) = loaded else { continue };
            let earlier = segments.iter().take_while(|other| !Arc::ptr_eq(other, &location.segment));
            let first = earlier.map(|named| named.segment.parts()).sum::<usize>() + location.first_part;
            for (report, place) in reports.iter().zip(&mut in_force[first..]) {
                *place = Some(parts.len());
                let name = part_name(&config.lists[at], report).into();
                parts.push(Part { list: at, name, category: report.category.clone(), scope: report.scope.clone() });
            }
        }
        let index = Index::new(segments.iter().map(|named| named.segment.clone()).collect());
        let mut reports = lists.iter().flatten().flat_map(|list| list.reports.iter());
        let needs_headers = reports.any(|report| report.conditional_rules > 0);
        Self { index, lists, parts, needs_headers, in_force, segments }
    }

    /// Adds the rules of one kind that match. Each match's `part` is a place in [`Self::parts`].
    #[inline]
    pub fn search<'a>(
        &'a self,
        target: &'a Target<'a>,
        suffixes: &Suffixes,
        kind: Kind,
        search: &mut Search<'a>,
    ) -> Result<(), Error> {
        let found_before = search.matches.len();
        self.index.search(target, suffixes, kind, search)?;
        if search.matches.len() > found_before {
            self.keep_in_force(&mut search.matches, found_before);
        }
        Ok(())
    }

    /// The parts that have a rule on this host which needs its requests to be read.
    pub fn parts_needing_requests(&self, target: &Target, wait: Wait) -> Result<impl Iterator<Item = usize>, Error> {
        Ok(self.index.parts_needing_requests(target, wait)?.into_iter().filter_map(|part| self.in_force[part]))
    }

    /// Up to `limit` rules of the `wanted` parts that name `host` or a subdomain of it.
    pub fn rules_under(
        &self,
        host: &Host,
        wanted: impl Fn(&Part) -> bool,
        limit: usize,
    ) -> Result<Vec<Match<'static>>, Error> {
        let is_wanted = |part: usize| self.in_force[part].is_some_and(|part| wanted(&self.parts[part]));
        let mut found = self.index.rules_under(host, is_wanted, limit)?;
        self.keep_in_force(&mut found, 0);
        Ok(found)
    }

    /// Renumbers the matches from `start` on, and drops those of lists that have been replaced.
    fn keep_in_force(&self, matches: &mut Vec<Match>, start: usize) {
        let is_replaced = |found: &mut Match| self.in_force[found.part].inspect(|&part| found.part = part).is_none();
        matches.extract_if(start.., is_replaced).for_each(drop);
    }

    /// Keeps these segments for the next start, and clears out those that they replace.
    pub fn keep(&self, config: &Config) {
        Cache::of(config).retain(config, self.segments.iter().map(|named| named.name));
    }

    /// Whether the next start will find the index ready.
    pub fn is_stored(&self, config: &Config) -> bool {
        self.segments.iter().all(|named| Cache::of(config).holds(named))
    }

    pub fn rules(&self) -> u64 {
        self.lists.iter().flatten().map(|list| list.rules).sum()
    }

    /// How many rules need requests to be read.
    pub fn path_rules(&self) -> u64 {
        self.lists.iter().flatten().flat_map(|list| list.reports.iter()).map(|report| report.path_rules).sum()
    }

    /// Warnings about own rules for groups that the config does not have.
    pub fn orphaned_own_rules(&self, config: &Config) -> Vec<String> {
        let groups = self.parts.iter().filter_map(|part| part.scope.group.as_ref());
        let unknown = groups.filter_map(|group| config.group(group).err());
        unknown.map(|unknown| format!("some own rules do nothing, since {unknown}")).collect()
    }

    /// The lists that have no rules to serve yet.
    pub fn missing<'c>(&self, config: &'c Config) -> impl Iterator<Item = &'c List> {
        config.lists.iter().zip(&self.lists).filter(|(_, loaded)| loaded.is_none()).map(|(list, _)| list)
    }

    pub fn summaries(&self, config: &Config) -> Vec<Summary> {
        config
            .lists
            .iter()
            .zip(&self.lists)
            .flat_map(|(list, loaded)| summaries(config, list, loaded.as_ref()))
            .collect()
    }
}

/// A row for the list, or for each of its categories.
pub fn summaries(config: &Config, list: &List, loaded: Option<&LoadedList>) -> Vec<Summary> {
    let status = list.subscription().map(|subscription| CachedDownload::of(config, subscription).status());
    let fresh_at = status.as_ref().and_then(Status::confirmed).or(loaded.and_then(|loaded| loaded.modified));
    let nothing = [Report::default()];
    let reports = loaded.map_or(&nothing[..], |loaded| &loaded.reports);
    // Own rules are all counted in the first report, whatever their scope.
    let counted = reports.iter().filter(|report| report.scope == Scope::default());
    let summary = |report| Summary {
        age_seconds: fresh_at.map(|time| time.elapsed().unwrap_or_default().as_secs()),
        is_loaded: loaded.is_some(),
        last_error: status.as_ref().and_then(|status| status.last_error.clone()),
        ..Summary::of(part_name(list, report), list, report)
    };
    counted.map(summary).collect()
}

fn part_name(list: &List, report: &Report) -> String {
    match &report.category {
        Some(category) => format!("{}/{category}", list.name),
        None => list.name.clone(),
    }
}
