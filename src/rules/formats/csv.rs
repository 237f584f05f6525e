//! Feeds and spreadsheets: one column holds the rules, and the others must not be blocked.

use csv_core::ReadRecordResult;

use super::indicator::{is_file_hash, refanged};
use super::plain;
use super::stance::{Stance, flag, simplified};
use crate::rules::{Skip, Unreadable};

/// Headings that name the rule column, the narrowest kind of rule first.
pub const HEADINGS: [&str; 20] = [
    "url",
    "urls",
    "uri",
    "ioc",
    "iocs",
    "iocvalue",
    "indicator",
    "domain",
    "domains",
    "domainname",
    "host",
    "hosts",
    "hostname",
    "fqdn",
    "ip",
    "ips",
    "ipaddress",
    "dstip",
    "cidr",
    "indicators",
];
const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_RECORD_BYTES: usize = 1 << 20;

pub struct Csv {
    records: Records,
    column: usize,
    /// As they were written. Empty for a table with none.
    headings: Vec<String>,
    simple_headings: Vec<String>,
    stance: Stance,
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
            let simple_headings: Vec<_> = headings.iter().map(|heading| simplified(heading)).collect();
            if !is_column_set && let Some(flags) = table.unexplained_flags(&simple_headings, stance) {
                return Err(Unreadable::UnexplainedFlags { flags: flags + 1, rules: column + 1 });
            }
            let records = Records::new(table.delimiter);
            Ok(Some(Self {
                records,
                column,
                headings,
                simple_headings,
                stance,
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
        if let Some((table, index)) = tables.iter().find_map(|table| Some((table, table.headed(&HEADINGS)?))) {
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
        let cell = row.get_mut(self.column).map(std::mem::take).unwrap_or_default();
        if self.has_begun
            && let Some(objection) = self.objection(&row)
        {
            return Ok(Some(Row::NoRule(objection)));
        }
        let has_stray = self.is_loose && row.iter().any(|other| holds_rule(other));
        Ok(Some(if self.has_begun { Row::Rule { cell, has_stray } } else { Row::Heading }))
    }

    fn objection(&self, other_cells: &[String]) -> Option<Skip> {
        let mut headed = self.simple_headings.iter().zip(other_cells);
        let by_heading = headed.find_map(|(heading, cell)| self.stance.objection(heading, cell));
        by_heading
            .or_else(|| other_cells.iter().any(|cell| self.stance.is_contradicted_by(cell)).then_some(Skip::Contrary))
    }

    pub fn finish(&self) -> Result<(), Unreadable> {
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

pub fn holds_rule(cell: &str) -> bool {
    let is_number = cell.parse::<f64>().is_ok();
    !is_number && (cell.starts_with("||") || cell.starts_with("@@") || plain::is_rule_like(&refanged(cell)))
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

    /// A column that says yes for some rows and no for others, with no heading that tells what about.
    fn unexplained_flags(&self, headings: &[String], stance: Stance) -> Option<usize> {
        let width = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        (0..width).find(|&column| {
            let cells = || self.rows.iter().filter_map(|row| row.get(column)).filter(|cell| !cell.is_empty());
            let says = |answer| cells().any(|cell| flag(cell) == Some(answer));
            let is_numbering = column == 0 && cells().eq(["0", "1"]);
            cells().all(|cell| flag(cell).is_some())
                && says(true)
                && says(false)
                && !is_numbering
                && !headings.get(column).is_some_and(|heading| stance.understands(heading))
        })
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

/// Joins lines into records, since a quoted cell may hold a line break.
struct Records {
    reader: Box<csv_core::Reader>,
    delimiter: u8,
    text: Vec<u8>,
    ends: Vec<usize>,
    is_open: bool,
}

impl Records {
    fn new(delimiter: u8) -> Self {
        let reader = Box::new(csv_core::ReaderBuilder::new().delimiter(delimiter).build());
        Self { reader, delimiter, text: Vec::new(), ends: Vec::new(), is_open: false }
    }

    fn feed(&mut self, line: &str) -> Result<Option<Vec<String>>, Unreadable> {
        // Some feeds put a space between quoted cells, which would make the next quote plain text.
        let line =
            if self.delimiter == b',' && line.starts_with('"') { &line.replace("\", \"", "\",\"") } else { line };
        let input = [line.as_bytes(), b"\n"].concat();
        let (text_start, ends_start) = (self.text.len(), self.ends.len());
        if text_start + ends_start > MAX_RECORD_BYTES {
            return Err(Unreadable::OpenQuote);
        }
        self.text.resize(text_start + input.len(), 0);
        self.ends.resize(ends_start + input.len(), 0);
        let (result, _, written, ended) =
            self.reader.read_record(&input, &mut self.text[text_start..], &mut self.ends[ends_start..]);
        self.text.truncate(text_start + written);
        self.ends.truncate(ends_start + ended);
        self.is_open = result != ReadRecordResult::Record;
        if self.is_open {
            return Ok(None);
        }
        let mut start = 0;
        let cell = |end| {
            String::from_utf8_lossy(&self.text[std::mem::replace(&mut start, end)..end])
                .trim()
                .trim_matches('"')
                .to_owned()
        };
        let row = self.ends.drain(..).map(cell).collect();
        self.text.clear();
        Ok(Some(row))
    }
}
