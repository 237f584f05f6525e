//! Feeds and spreadsheets: one column holds the rules, and the others must not be blocked.

use super::columns::{Column, FlagTally, RULE_HEADINGS, RowReader, holds_rule, is_foreign};
use super::indicator::is_file_hash;
use super::plain;
use super::records::Records;
use super::stance::{Stance, simplified};
use crate::rules::{Skip, Unreadable};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Csv {
    records: Records,
    column: usize,
    /// As they were written. Empty for a table with none.
    headings: Vec<String>,
    columns: Vec<Column>,
    flags: Vec<FlagTally>,
    reader: RowReader,
    /// With no heading, the file may be a plain list in which a few lines have notes.
    pub is_loose: bool,
    /// Titles and headings come before the first row that holds a rule.
    has_begun: bool,
    rows_before: usize,
}

pub enum Row {
    Heading,
    /// Its other cells say that it is not one.
    NoRule(Skip),
    Rule {
        cell: String,
        /// Another cell of a loose table holds a rule too.
        has_stray: bool,
    },
}

impl Csv {
    /// Finds the delimiter and the rule column. `lines` is the sample, comments included.
    /// `is_declared` says that the settings call this a CSV file.
    pub fn detect(
        lines: &[&str],
        column: Option<&str>,
        is_declared: bool,
        stance: Stance,
    ) -> Result<Option<Self>, Unreadable> {
        let tables = DELIMITERS.map(|delimiter| Table::of(lines, delimiter));
        let is_column_set = column.is_some();
        let chosen = |table: &Table, column| {
            let is_loose =
                table.banner.iter().all(|row| row.len() < 2 || row[0].starts_with(['#', '!'])) && !table.is_even();
            let headings = table.headings().to_vec();
            if let Some(foreign) = headings.iter().find(|heading| !is_column_set && is_foreign(heading)) {
                return Err(Unreadable::ForeignColumn { heading: foreign.clone(), rules: column + 1 });
            }
            Ok(Some(Self {
                records: Records::new(table.delimiter),
                column,
                columns: headings.iter().map(|heading| Column::headed(heading)).collect(),
                headings,
                flags: Vec::new(),
                reader: RowReader { stance, is_lenient: is_column_set },
                is_loose,
                has_begun: false,
                rows_before: 0,
            }))
        };
        let widest = tables.iter().rev().max_by_key(|table| table.rows.iter().filter(|row| row.len() > 1).count());
        let Some(widest) = widest else { return Ok(None) };
        if let Some(wanted) = column {
            let numbered =
                wanted.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).map(|index| (widest, index));
            let found = numbered
                .or_else(|| tables.iter().find_map(|table| Some((table, table.headed(&[&simplified(wanted)])?))));
            let is_only_column = widest.rows.iter().all(|row| row.len() == 1)
                && widest.banner.last().is_some_and(|row| simplified(&row[0]) == simplified(wanted));
            let found =
                found.or(is_only_column.then_some((widest, 0))).filter(|(table, index)| table.rules_in(*index) > 0);
            let (table, index) = found.ok_or_else(|| Unreadable::NoSuchColumn(wanted.into()))?;
            return chosen(table, index);
        }
        let names = Vec::from_iter(RULE_HEADINGS.split_whitespace());
        if let Some((table, index)) = tables.iter().find_map(|table| Some((table, table.headed(&names)?))) {
            return chosen(table, index);
        }
        widest.column_by_content(lines, is_declared)?.map_or(Ok(None), |index| chosen(widest, index))
    }

    /// Its heading, or else its number.
    pub fn column_name(&self) -> String {
        let heading = self.headings.get(self.column).map(|heading| heading.trim_start_matches(['#', '!', ' ']));
        heading.map_or_else(|| (self.column + 1).to_string(), String::from)
    }

    /// The row that this line completes.
    pub fn row(&mut self, line: &str) -> Result<Option<Row>, Unreadable> {
        let delimiter = char::from(self.records.delimiter);
        if self.records.is_open {
            // A line that is a whole row by itself shows that the quote before it was a stray one.
            let alone = Records::new(self.records.delimiter).feed(line)?.unwrap_or_default();
            if alone.len() > 1 && alone.get(self.column).is_some_and(|cell| holds_rule(cell)) {
                return Err(Unreadable::OpenQuote);
            }
        } else if self.is_loose
            && line.contains("://")
            && line.split(delimiter).next().is_some_and(|url| url.contains('?'))
            && !line.contains([' ', '\t', '"'])
        {
            // A delimiter inside a query belongs to the URL.
            return Ok(Some(Row::Rule { cell: line.into(), has_stray: false }));
        }
        let Some(mut row) = self.records.feed(line)? else { return Ok(None) };
        if row.iter().all(String::is_empty) || row[0].starts_with('#') {
            return Ok(None);
        }
        self.has_begun = self.has_begun || row.iter().any(|cell| holds_rule(cell) || is_file_hash(cell));
        self.rows_before += usize::from(!self.has_begun);
        // Markdown rules a heading off, and a file may have several tables.
        let is_ruled_line = row.iter().all(|cell| cell.bytes().all(|byte| b"-:=".contains(&byte)));
        if !self.has_begun || is_ruled_line || row == self.headings {
            return Ok(Some(Row::Heading));
        }
        let cell = row.get_mut(self.column).map(std::mem::take).unwrap_or_default();
        row.resize(row.len().max(self.columns.len()), String::new());
        self.flags.resize(self.flags.len().max(row.len()), FlagTally::default());
        let (mut port, mut path) = ("", "");
        for (at, other) in row.iter().enumerate().filter(|(at, _)| *at != self.column) {
            let column = self.columns.get(at).copied().unwrap_or(Column::Unknown);
            if let Some(objection) = self.reader.objection(column, other) {
                return Ok(Some(Row::NoRule(objection)));
            }
            match column {
                Column::Port => port = other,
                Column::Path => path = other,
                // Pi-hole's types are numbers, and its even ones allow.
                Column::IndicatorType if matches!(&**other, "0" | "2") => self.flags[at].count("no"),
                Column::IndicatorType if matches!(&**other, "1" | "3") => self.flags[at].count("yes"),
                Column::Unknown | Column::Status => self.flags[at].count(other),
                _ => {}
            }
        }
        let has_stray = self.is_loose && row.iter().any(|other| holds_rule(other));
        Ok(Some(self.reader.narrowed(&cell, port, path).map_or_else(Row::NoRule, |cell| Row::Rule { cell, has_stray })))
    }

    pub fn finish(&self) -> Result<(), Unreadable> {
        if !self.reader.is_lenient
            && let Some(flags) = self.flags.iter().position(|tally| tally.is_divided())
        {
            return Err(Unreadable::UnexplainedFlags { flags: flags + 1, rules: self.column + 1 });
        }
        match (self.records.is_open, self.has_begun, self.rows_before) {
            (true, ..) => Err(Unreadable::OpenQuote),
            (_, false, 2..) => Err(Unreadable::NoRuleColumn),
            _ => Ok(()),
        }
    }

    pub fn is_inside_quotes(&self) -> bool {
        self.records.is_open
    }
}

/// The start of a file, as one delimiter cuts it.
struct Table {
    delimiter: u8,
    /// Rows that may be the heading, which feeds put inside their `#` banner.
    banner: Vec<Vec<String>>,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn of(lines: &[&str], delimiter: u8) -> Self {
        let (mut banner, mut rows, mut records) = (Vec::new(), Vec::new(), Records::new(delimiter));
        for line in lines {
            let is_comment = !records.is_open && line.starts_with(['#', '!']);
            let row = match is_comment {
                true if rows.is_empty() => Records::new(delimiter).feed(line),
                true => continue,
                false => records.feed(line),
            };
            let Ok(Some(row)) = row else { continue };
            if rows.is_empty() && (is_comment || !row.iter().any(|cell| holds_rule(cell))) {
                banner.push(row);
            } else if row.iter().any(|cell| !cell.is_empty()) {
                rows.push(row);
            }
            if rows.len() == 200 {
                break;
            }
        }
        Self { delimiter, banner, rows }
    }

    fn headed(&self, names: &[&str]) -> Option<usize> {
        let fits = |heading: &&Vec<String>| {
            heading.len() > 1
                && self.rows.iter().filter(|row| row.len().abs_diff(heading.len()) < heading.len() - 1).count() * 2
                    > self.rows.len()
        };
        let is_filled = |&column: &usize| self.rules_in(column) > 0;
        self.banner.iter().rev().filter(fits).find_map(|heading| {
            names.iter().find_map(|name| heading.iter().position(|cell| simplified(cell) == *name).filter(is_filled))
        })
    }

    /// The last row before the rules that has as many cells as they do, and has words in it.
    fn headings(&self) -> &[String] {
        let width = self.rows.first().map_or(0, Vec::len);
        let is_heading = |row: &&Vec<String>| {
            row.len() >= width.max(2)
                && row.iter().any(|cell| cell.contains(char::is_alphabetic))
                && !row.iter().any(|cell| is_file_hash(cell))
        };
        self.banner.iter().rev().find(is_heading).map_or(&[], Vec::as_slice)
    }

    fn is_even(&self) -> bool {
        self.rows.windows(2).all(|pair| pair[0].len() == pair[1].len())
    }

    fn rules_in(&self, column: usize) -> usize {
        self.rows.iter().filter(|row| row.get(column).is_some_and(|cell| holds_rule(cell))).count()
    }

    fn column_by_content(&self, lines: &[&str], is_declared: bool) -> Result<Option<usize>, Unreadable> {
        let width = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let candidates: Vec<_> = (0..width).filter(|&column| self.rules_in(column) * 2 > self.rows.len()).collect();
        let is_even = self.is_even();
        if !is_declared {
            let entries: Vec<_> = lines
                .iter()
                .take(200)
                .filter(|line| !line.starts_with(['#', '!', ';']))
                .map(|line| plain::without_comment(line))
                .collect();
            let delimited: Vec<_> = entries.iter().filter(|entry| entry.contains(char::from(self.delimiter))).collect();
            let is_padded = self.rows.iter().all(|row| row[1..].iter().all(String::is_empty));
            let is_run_of_names = (self.rows.len() == 1 || !is_even)
                && self.rows.iter().flatten().all(|cell| cell.is_empty() || holds_rule(cell));
            if width < 2 || delimited.is_empty() || (is_run_of_names && !is_padded) {
                return Ok(None);
            }
            // A comma may be part of a URL, so lines that read as rules whole prove nothing.
            let is_proven = self.delimiter == b'\t'
                || (is_padded && is_even)
                || self.banner.iter().any(|row| row.len() == width && !row[0].starts_with(['#', '!']))
                || delimited.iter().filter(|entry| !plain::is_rule_like(entry)).count() * 2 > delimited.len();
            if !is_proven && is_even && self.rows.len() >= 3 {
                return Err(Unreadable::UrlsOrColumns(char::from(self.delimiter)));
            }
            if !is_proven || (delimited.len() * 10 < entries.len() && !is_even) {
                return Ok(None);
            }
        }
        match candidates[..] {
            [only] => Ok(Some(only)),
            [] if !is_declared => Ok(None),
            [] => Ok(Some(0)),
            [first, second, ..] => Err(Unreadable::SeveralColumns(first + 1, second + 1)),
        }
    }
}
