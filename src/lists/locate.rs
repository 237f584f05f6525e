//! Finds where rules are written, for explanations.

use anyhow::Result;
use serde::Serialize;

use super::Files;
use super::read::read;
use super::report::excerpt;
use crate::config::{Config, List};
use crate::rules::Rule;

/// Where a rule is written.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub file: String,
    pub line: u64,
    pub text: String,
}

/// Rescans a list for the lines that give `rules`, since the index holds no source text.
pub fn locate(list: &List, config: &Config, rules: &[&Rule]) -> Result<Vec<Vec<Place>>> {
    const MAX_PLACES: usize = 10;
    let mut places = vec![Vec::new(); rules.len()];
    let files = Files::of(list, config)?;
    read(list, &files, &|_| {}, &mut |found| {
        for (_, places) in
            rules.iter().zip(&mut places).filter(|(rule, places)| ***rule == found.rule && places.len() < MAX_PLACES)
        {
            let file = match files.members.iter().find(|member| member.role.name == found.file) {
                _ if found.file.is_empty() => list.source.to_string(),
                Some(member) => member.path.display().to_string(),
                None => format!("{}/{}", list.source, found.file),
            };
            places.push(Place { file, line: found.line, text: excerpt(found.text) });
        }
        Ok(())
    })?;
    Ok(places)
}
