//! `0.0.0.0 one.test two.test # comment`

use super::{is_sinkhole, parse_address};
use crate::canonical::Host;
use crate::rules::{Emit, Reach, Rule, Skip};

const BOILERPLATE: [&str; 9] = [
    "localhost",
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "local",
    "broadcasthost",
    "0.0.0.0",
];

/// Commas, semicolons and quotes are what a spreadsheet leaves between the columns.
fn fields(line: &str) -> impl Iterator<Item = &str> {
    let line = line.split('#').next().unwrap_or(line);
    let comment = line.match_indices(';').find(|(at, _)| line[..*at].ends_with([' ', '\t']));
    let line = comment.map_or(line, |(at, _)| &line[..at]);
    line.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"')).filter(|field| !field.is_empty())
}

/// A real address beside a word is more likely a feed's note than a host name.
pub fn is_entry(line: &str) -> bool {
    let mut fields = fields(line);
    let (Some(address), Some(name)) = (fields.next().and_then(parse_address), fields.next()) else { return false };
    // A lone zero is also how a table of numbered names begins.
    (is_sinkhole(address) && (name.contains('.') || !line.starts_with("0 ") && !line.starts_with("0\t")))
        || is_boilerplate(name)
        || (!line.contains([',', ';'])
            && Host::parse(name).is_ok_and(|host| host.address().is_none() && !host.is_bare_word()))
}

pub fn parse(line: &str, emit: Emit) {
    let mut fields = fields(line);
    let blocks = fields.next().and_then(parse_address).is_some_and(is_sinkhole);
    for name in fields {
        emit(match name {
            _ if is_boilerplate(name) => Err(Skip::Boilerplate),
            _ if !blocks => Err(Skip::Redirect),
            _ if name.starts_with("*.") => super::plain::rule(name, Reach::Subtree),
            _ => Host::parse(name).map(|host| Rule::host(host, Reach::Exact)).map_err(Skip::from),
        });
    }
}

fn is_boilerplate(name: &str) -> bool {
    BOILERPLATE.iter().any(|known| known.eq_ignore_ascii_case(name))
        || (name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("ip6-")) && !name.contains('.'))
}
